# conda env create -f environment.yml && conda activate crossloop && recsys demo
name: crossloop
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - openjdk=17
  - conda-pack
  - pip
  - pip:
      - torch==2.13.0
      - .[petastorm,postgres,s3]
