"""What the words of a column's name, or of an event type, say that it is."""

import re
import unicodedata
from functools import lru_cache

from recsys.columns import BASKET, EVENT, ITEM, RATING, TIME, USER, WEIGHT

ANONYMOUS, OTHER = "anonymous", "other"
NEEDS_ID = 6.0
"""The strength of a noun that names a thing only beside a word such as id, as in StockCode."""

_NOUNS_BY_STRENGTH: dict[str, dict[float, str]] = {
    USER: {
        10: "user customer cust member shopper buyer reviewer reader listener subscriber uid kunde "
        "benutzer nutzer utilisateur cliente usuario utente klant gebruiker acheteur comprador",
        8.5: "client account person profile player viewer guest student learner patron household "
        "purchaser consumer contact login usr",
        8: "email mail courriel correo",
        NEEDS_ID: "author actor loyalty",
    },
    ANONYMOUS: {
        8: "visitor",
        7: "anonymous anon pseudo distinct cookie",
        6.5: "session",
        NEEDS_ID: "device browser",
    },
    ITEM: {
        10.8: "sku asin",
        10: "product prod produkt artikel produit producto articulo produto prodotto articolo",
        9.5: "item iid article movie film book track song video game anime recipe course buch "
        "livre libro pelicula",
        8: "isbn ean gtin upc barcode variant variation artist album episode listing business "
        "restaurant hotel venue content bill podcast",
        NEEDS_ID: "stock app offer post page news story job show place goods material part art",
    },
    BASKET: {
        10: "order basket invoice bestell bestellung auftrag rechnung commande facture pedido "
        "factura ordine fattura",
        8: "transaction txn receipt cart beleg bon warenkorb panier ticket",
        NEEDS_ID: "purchase sale checkout",
    },
    TIME: {
        10: "timestamp datetime tstamp zeitstempel zeitpunkt horodatage",
        9: "time date ts at datum zeit fecha dat dt uts created",
        7: "day when",
    },
    RATING: {
        10: "rating star overall bewertung sterne valoracion puntuacion calificacion voto",
        8: "score note nota grade",
    },
    EVENT: {
        10: "event action behavior behaviour interaction activity verb ereignis aktion evenement "
        "evento accion",
        5: "type kind status state typ statut etat tipo estado stato",
    },
    WEIGHT: {
        10: "quantity qty menge anzahl quantite qte cantidad quantidade quantita aantal unidades",
        8: "weight plays playcount count cnt units playtime hours",
    },
    OTHER: {
        0: "price amount total subtotal cost tax discount revenue value fee currency category "
        "brand vendor seller store shop group list index position rank row message msg request "
        "review comment payment charge campaign coupon channel source country city region zip "
        "postcode address phone agent ip url lang language age gender size color department "
        "aisle version sequence insert log record tracking method preis betrag summe kategorie "
        "prix montant categorie precio importe categoria",
    },
}
NOUNS = {
    word: (kind, float(strength))
    for kind, strengths in _NOUNS_BY_STRENGTH.items()
    for strength, listed in strengths.items()
    for word in listed.split()
}


def _set(listed: str) -> frozenset[str]:
    return frozenset(listed.split())


_IDS = _set(
    "id ids no nr num number key code ref reference uuid guid identifier hash token idx nummer "
    "numero codigo cod codice identifiant referencia"
)
_LABELS = _set("name title description titel bezeichnung nom titre libelle nombre titulo nome")
_FILLERS = _set("de du des del di la le of the my n unix utc gmt properties data")
_LINES = _set("line order cart invoice basket transaction")
_NOT_THE_EVENTS_TIME = _set(
    "birth birthday dob born signup registration registered joined release released published "
    "publication expiry expires expiration first last due since naissance nacimiento geburt"
)
_LATER_TIME = _set(
    "updated modified shipped ship shipping delivery delivered fulfilled cancelled refunded closed "
    "received sent upload loaded load etl processed server previous liefer versand livraison envio"
)
_NOT_ONES_OWN = _set("average avg mean median")
_COUNTED = _set("line ordered sold purchased bought play listen view click forever played")
_KNOWN = frozenset(NOUNS).union(_IDS, _LABELS, _NOT_THE_EVENTS_TIME, _LATER_TIME, _COUNTED)

PURCHASE, LOAN, INTENT, VIEW = "purchase", "loan", "intent", "view"
RETURN, NO_INTEREST = "return", "no interest"
# The first that matches counts, so remove_from_cart is no intent and begin_checkout no purchase.
_ACTIONS = {
    RETURN: r"^(?!.*parti).*\b(return|refund|cancel|void|chargeback|retour|storn|erstatt|annul"
    r"|rembours|devol|devuelt|reembols)",
    NO_INTEREST: r"\b(remov|delet|dislik|unlik|unfav|skip|hide|dismiss|impression|fail|declin"
    r"|expired|fraud)|\bview item list|\blist viewed",
    INTENT: r"cart|basket|wish|\b(add|fav|like|save|bookmark|collect|warenkorb|panier|carrito)"
    r"|\b(begin|start|initiate)\w* ?checkout|checkout (start|step|progress)",
    VIEW: r"view|click|\b(pv|detail|visit|open|read|play|watch|listen|select|ansicht|klick|vue"
    r"|clic|vista)",
    LOAN: r"\b(borrow|loan|len[dt]|rent|hire)",
    PURCHASE: r"purchas|\b(buy|bought|order|transaction|checkout|sale|sold|paid|payment|booking"
    r"|kauf|gekauft|bestell|bezahlt|achat|commande|paye|compra|pedido|pagado)"
    r"|^(wc )?(completed?|processing|shipped|delivered)$",
}


def _tokens(text: str) -> list[str]:
    """Without case or accents, cut at punctuation, digits and camelCase."""
    text = re.sub(r"[\u0300-\u036f]", "", unicodedata.normalize("NFKD", text[:200]))
    return re.findall(r"[^\W\d_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text).casefold())


@lru_cache(maxsize=4096)
def _compound(token: str) -> tuple[str, ...]:
    """The known words of visitorid, products or Kundennummer; none if a part is unknown."""
    if token in _KNOWN:
        return (token,)
    for cut in range(len(token) - 1, 1, -1):
        if token[:cut] in _KNOWN:
            for link in ("", "s", "n") if cut > 2 else ("",):
                rest = token[cut:].removeprefix(link)
                if not rest or _compound(rest):
                    return (token[:cut], *_compound(rest))
    return ()


@lru_cache(maxsize=4096)
def words_of(name: str) -> tuple[str, ...]:
    """A nested field takes its parents' words until it has a noun, as customer.id does."""
    name = re.sub(r"(?i)e.?mail.?add?resse?", "email", re.sub(r":[a-z_]+$", "", name))
    words: list[str] = []
    for part in reversed(name.split(".")):
        own: list[str] = []
        for token in _tokens(part):
            ends_in_id = len(token) > 4 and token.endswith("id")
            own += _compound(token) or ([token[:-2], "id"] if ends_in_id else [token])
        words = [word for word in own if word not in _FILLERS] + words
        if any(word in NOUNS for word in words):
            break
    return tuple(words)


def kinds_in(name: str) -> set[str]:
    return {NOUNS[word][0] for word in words_of(name) if word in NOUNS}


def says_id(name: str) -> bool:
    return not _IDS.isdisjoint(words_of(name))


def is_bare(name: str) -> bool:
    """Such as id, name or #, which are the row's own."""
    return (_IDS | _LABELS).issuperset(words_of(name))


def id_score(name: str, kind: str) -> float:
    """How surely the name is that of an id of this kind: about 10 at best, 0 if it is not."""
    words = words_of(name)
    has_id, is_label = says_id(name), not _LABELS.isdisjoint(words)
    core = [word for word in words if word not in _IDS | _LABELS]
    at = max((at for at, word in enumerate(core) if word in NOUNS), default=None)
    if at is None:
        return 5.5 * (kind == ITEM and words == ("title",))
    (found, strength), before, after = NOUNS[core[at]], core[:at], core[at + 1 :]
    is_a_line = core[at] == "item" and not is_label and not _LINES.isdisjoint(before)
    is_a_count = re.search(r"(?i)^(n|num|number|nb|no)[\W_][^.]*s$", name)
    is_about_it = after or kinds_in(name) & {OTHER, TIME, WEIGHT, RATING, EVENT}
    if (
        found != kind
        or is_a_line
        or is_a_count
        or (not has_id and (is_about_it or strength == NEEDS_ID))
    ):
        return 0
    qualifiers = len([word for word in before + after if word not in _LINES])
    return strength + has_id - 3 * is_label - min(1.5 * qualifiers, 2) - 0.1 * name.count(".")


def value_score(name: str, kind: str) -> float:
    """As `id_score`, for a time, rating, weight or event type."""
    words = set(words_of(name))
    own = {word for word in words if NOUNS.get(word, ("",))[0] == kind}
    others, kinds = words - own, kinds_in(name) - {kind}
    unknown = {word for word in others.difference(NOUNS, _COUNTED, _LABELS) if len(word) > 2}
    strength = max((NOUNS[word][1] for word in own), default=0)
    ruled_out = {
        RATING: words & _NOT_ONES_OWN
        or kinds & {WEIGHT, TIME}
        or "total" in words
        or (unknown and strength < 10),
        WEIGHT: unknown
        or kinds - {ITEM, BASKET, EVENT}
        or (words & {"weight", "count"} and kinds - {EVENT}),
        EVENT: kinds & {USER, ANONYMOUS, TIME, WEIGHT}
        or "value" in words
        or (ITEM in kinds and own <= {"type", "kind"}),
    }
    if not own or ruled_out.get(kind) or (kind != EVENT and says_id(name)):
        return 0
    return strength - 0.5 * len(others - _LABELS) - 0.1 * name.count(".")


def time_penalty(name: str, varies: bool) -> float:
    """For a time that may be of a birth or a delivery. `varies`: for one user, and for one item."""
    words = {part for token in _tokens(name) for part in _compound(token)}
    of_a_record = "created" in words and any(NOUNS.get(word, ("",))[0] == USER for word in words)
    if words & _NOT_THE_EVENTS_TIME or of_a_record:
        return 5 if varies else 20
    return 3 * bool(words & _LATER_TIME)


def action_of(event_type: str) -> str | None:
    text = " ".join(_tokens(event_type))
    return next((action for action, form in _ACTIONS.items() if re.search(form, text)), None)
