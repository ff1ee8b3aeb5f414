"""The words of generated posts and item titles, and the category of each theme."""

_THEMES = [
    "sourdough pastry oven flour yeast crust dough brioche scones icing rye knead",
    "bike gravel pedal saddle peloton gears tyres sprint helmet climb chain touring",
    "telescope nebula comet orbit galaxy eclipse planet meteor lunar stars solar quasar",
    "compost seedlings pruning tomatoes soil mulch orchard roses weeds bulbs herbs ferns",
    "saxophone swing bebop trumpet chords improvising quartet blues piano bass drums ballad",
    "gambit endgame bishop checkmate rook opening blitz pawn tactics knight castling queen",
    "harbour mast regatta anchor tides keel spinnaker knots yacht rudder dinghy buoy",
    "compiler debugging python database kernel testing syntax threads parser cache git shell",
    "kiln glaze clay wheel porcelain stoneware firing teapot bowls ceramics vases slip",
    "trail summit ridge backpack boots valley glacier campsite compass alpine tent moor",
    "director screenplay noir montage western thriller casting sequel trailer scene reel studio",
    "warbler migration heron nesting owls binoculars plumage finch wetlands falcon wren gulls",
]
THEME_WORDS = [words.split() for words in _THEMES]
CATEGORIES = [
    *("Baking", "Cycling", "Astronomy", "Gardening", "Jazz", "Chess"),
    *("Sailing", "Programming", "Pottery", "Hiking", "Film", "Birds"),
]
POST_FILLER = "the today really just love this my new about so and with great week".split()  # noqa: SIM905
TITLE_FILLER = ["guide", "lessons", "basics", "stories", "workshop", "notes"]
