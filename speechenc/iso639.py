"""The codes and names of languages, as users type them and as files and models are tagged."""

import re
from typing import NamedTuple


class Language(NamedTuple):
    code: str
    """What results carry: ISO 639-1 where there is one."""
    long_code: str
    """ISO 639-3, of the individual language where `code` names a group."""
    name: str
    aliases: tuple[str, ...]
    """ISO 639-2/T and /B where they differ from `long_code`, withdrawn codes and other names."""

    @property
    def spellings(self) -> tuple[str, ...]:
        return tuple(map(str.lower, (self.code, self.long_code, self.name, *self.aliases)))


_TABLE = """
    af afr Afrikaans, am amh Amharic, ar arb Arabic ara, as asm Assamese, az azj Azerbaijani aze,
    ba bak Bashkir, be bel Belarusian, bg bul Bulgarian, bn ben Bengali, bo bod Tibetan tib,
    br bre Breton, bs bos Bosnian, ca cat Catalan, cs ces Czech cze, cy cym Welsh wel,
    da dan Danish, de deu German ger, el ell Greek gre, en eng English, es spa Spanish,
    et est Estonian, eu eus Basque baq, fa pes Persian fas per Farsi, fi fin Finnish,
    fil tgl Filipino tl Tagalog, fo fao Faroese, fr fra French fre, ga gle Irish, gl glg Galician,
    gu guj Gujarati, ha hau Hausa, haw haw Hawaiian, he heb Hebrew iw, hi hin Hindi,
    hr hrv Croatian scr, ht hat Haitian, hu hun Hungarian, hy hye Armenian arm,
    id ind Indonesian in, ig ibo Igbo, is isl Icelandic ice, it ita Italian, ja jpn Japanese,
    jv jav Javanese jw, ka kat Georgian geo, kk kaz Kazakh, km khm Khmer, kn kan Kannada,
    ko kor Korean, ku kur Kurdish, ky kir Kyrgyz, la lat Latin, lb ltz Luxembourgish,
    lg lug Luganda, ln lin Lingala, lo lao Lao, lt lit Lithuanian, lv lvs Latvian lav,
    mg mlg Malagasy, mi mri Maori mao, mk mkd Macedonian mac, ml mal Malayalam,
    mn khk Mongolian mon, mr mar Marathi, ms zlm Malay msa may, mt mlt Maltese,
    my mya Burmese bur Myanmar, ne npi Nepali nep, nl nld Dutch dut Flemish, nn nno Nynorsk,
    no nob Norwegian nor nb, ny nya Nyanja, oc oci Occitan, om gaz Oromo orm, or ory Odia ori,
    pa pan Punjabi, pl pol Polish, ps pbt Pashto pus, pt por Portuguese, ro ron Romanian rum mo,
    ru rus Russian, sa san Sanskrit, sd snd Sindhi, si sin Sinhala, sk slk Slovak slo,
    sl slv Slovenian Slovene, sn sna Shona, so som Somali, sq sqi Albanian alb, sr srp Serbian scc,
    su sun Sundanese, sv swe Swedish, sw swh Swahili swa, ta tam Tamil, te tel Telugu, tg tgk Tajik,
    th tha Thai, tk tuk Turkmen, tr tur Turkish, tt tat Tatar, uk ukr Ukrainian, ur urd Urdu,
    uz uzn Uzbek uzb, vi vie Vietnamese, xh xho Xhosa, yi yid Yiddish ji, yo yor Yoruba,
    yue yue Cantonese, zh cmn Chinese zho chi Mandarin, zu zul Zulu
"""
LANGUAGES = tuple(
    Language(code, long_code, name, tuple(aliases))
    for code, long_code, name, *aliases in map(str.split, _TABLE.split(","))
)
"""The languages known by name, with all of Whisper's. Others go by one code alone."""

_BY_SPELLING = {spelling: each for each in LANGUAGES for spelling in each.spellings}


def split_tag(text: str) -> tuple[str, str]:
    """A tag's language and the rest, in lower case: `pt` and `br` for `pt-BR` or `pt_BR`.

    A script after an underscore, as in `cmn_Hant`, is part of a model's name for a language.
    """
    language, *rest = re.split(r"-|_(?=..$)", text.strip().lower(), maxsplit=1)
    return language, "".join(rest)


def find_language(text: str) -> Language | None:
    """The language that `text` means, be it `de`, `deu`, `ger`, `German` or `de-AT`."""
    return _BY_SPELLING.get(split_tag(text)[0])
