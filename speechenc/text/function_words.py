"""The small words that belong with what follows, after which a line of text reads badly."""

from collections import Counter
from collections.abc import Iterable
from enum import Enum
from functools import cache


class Role(Enum):
    DETERMINER = "an article or a possessive, alone or merged with a preposition"
    GENITIVE = "`of`, which also belongs with the noun before it"
    LINK = "a preposition or a conjunction, which begins a phrase"
    HELPER = "a pronoun or an auxiliary, which usually has its verb after it"


_WORDS = {
    "en": (
        "a an the my your his its our their every whose",
        "of",
        """about above across after against along although among and as at because before behind
        below beneath beside between but by despite during for from if in into like near nor on onto
        or over since than that though through till to toward towards under unless until upon when
        where whether which while who whom with within without""",
        """i he she we they am is are was were be been has have had will would shall should can
        could may might must do does did not no very this these those her some any each such i'm
        i'll i've i'd he's she's it's we're they're you're don't didn't can't won't""",
    ),
    "de": (
        """der die das den dem des ein eine einen einem einer eines kein keine keinen keinem keiner
        mein meine meinen meinem meiner meines dein deine deinen deinem deiner seine seinen seinem
        seiner seines ihre ihren ihrem ihrer ihres unser unsere unseren unserem unserer jede jeden
        jedem jeder jedes am ans aufs beim im ins vom zum zur""",
        "von",
        """aber als an auf aus außer bei bevor bis damit dass daß denn durch falls für gegen hinter
        in mit nach nachdem neben ob obwohl oder ohne seit sondern sowie trotz über um und unter vor
        während wegen weil wenn wie zu zwischen""",
        "ich du er wir man sehr nicht dies diese diesen diesem dieser dieses sein ihr alle",
    ),
    "es": (
        """el la los las un una unos unas al mi mis tu tus su sus nuestro nuestra nuestros nuestras
        cada cuyo cuya""",
        "de del",
        """a ante aunque bajo como con contra cuando desde donde durante e en entre hacia hasta
        mediante mientras ni o para pero por porque pues que quien según si sin sino sobre tras u
        y""",
        """yo me te se nos le les lo no muy más tan es son era fue está están he has ha hemos han
        había este esta estos estas ese esa esos esas todo toda todos todas otro otra""",
    ),
    "fr": (
        """le la les un une au aux mon ma mes ton ta tes son sa ses notre nos votre vos leur leurs
        ce cet cette ces chaque""",
        "de du des d'un d'une",
        """à afin après avant avec car chez comme contre dans depuis dès dont en entre et jusqu'à
        lorsque mais malgré ni ou où par parce parmi pendant pour puisque qu'elle qu'il qu'ils qu'on
        quand que qui sans selon si sous sur vers""",
        """je tu il elle on nous vous ils elles ne me te se y très plus suis est sommes êtes sont
        était a ai as avons avez ont avait été c'est j'ai n'est n'a tout toute tous
        toutes""",
    ),
    "it": (
        """il lo la i gli le un uno una al allo alla ai agli alle dal dallo dalla dai dagli dalle
        nel nello nella nei negli nelle sul sullo sulla sui sugli sulle col mio mia tuo tua suo sua
        suoi sue nostro nostra ogni""",
        "di del dello della dei degli delle",
        """a ad che come con contro cui da dopo dove durante e ed fra in ma mentre né o oppure per
        perché poiché quando se senza sotto su tra verso""",
        """io mi ti si ci vi ne non molto più è sono era ho hai ha abbiamo hanno aveva questo questa
        questi queste quel quella quei tutto tutti tutte""",
    ),
    "nl": (
        "de het een geen mijn jouw uw onze hun elk elke ieder iedere",
        "van",
        """aan achter als bij dat die door en hoewel in maar met na naar naast nadat of om omdat
        onder op over sinds te tegen terwijl tijdens toen tot tussen uit vanaf via volgens voor
        voordat waar wanneer want zoals zodat zonder""",
        "ik je jij hij zij ze we wij men zeer heel niet deze dit zijn haar ons alle",
    ),
    "pt": (
        """o a os as um uma uns umas ao aos à às no na nos nas num numa pelo pela pelos pelas meu
        minha meus minhas teu tua seu sua seus suas nosso nossa cada cujo cuja""",
        "de do da dos das",
        """após até com como contra desde durante e em embora enquanto entre mas nem onde ou para
        pois por porque quando que quem se sem sob sobre""",
        """eu ele ela nós eles elas você me te lhe não muito mais tão é são era foi está estão tem
        têm tinha este esta estes estas esse essa esses essas todo toda todos todas outro outra""",
    ),
}
"""By language, the words of each `Role`."""


@cache
def _roles(language: str) -> dict[str, Role]:
    lists = zip(Role, _WORDS[language], strict=True)
    return {word: role for role, words in lists for word in words.split()}


def _key(word: str) -> str:
    return word.lower().replace("\u2019", "'").lstrip(" \"'([-¿¡«\u201c\u201e\u2013\u2014")


class Grammar:
    """Tells the roles of words, in the language whose small words a text has used most of late.

    The text itself decides, since a CTC model names no language and a translation names another.
    """

    def __init__(self) -> None:
        self._scores = Counter[str]()
        self._roles: dict[str, Role] = {}

    def read(self, words: Iterable[str]) -> None:
        keys = [*map(_key, words)]
        for language in _WORDS:
            hits = sum(key in _roles(language) for key in keys)
            self._scores[language] = self._scores[language] // 2 + 16 * hits
        self._roles = _roles(self._scores.most_common(1)[0][0])

    def role(self, word: str) -> Role | None:
        """A word with punctuation after it has none."""
        return self._roles.get(_key(word))
