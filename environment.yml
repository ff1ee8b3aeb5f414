# conda env create -f environment.yml && conda activate crossloop && recsys demo
name: crossloop
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - openjdk=17
  # The builds without ICU. ICU needs a newer libstdc++ than the system's, which pip's wheels load first.
  - libsqlite=*=*_10*
  - conda-pack
  - pip
  - pip:
      - torch==2.13.0
      - .[petastorm,postgres,s3]
