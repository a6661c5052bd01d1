"""The English words by which a request asks for a change to a file.

The patterns match lower-case text in which each path is replaced by a mark: its number between two null characters.
"""

import re
from typing import Literal, cast

Verb = Literal["edit", "touch", "reword", "reshape", "remove", "write"]
"""A `touch` verb is often meant otherwise. A `reword` verb changes a file unless its line names a new one, and a
`reshape` verb unless the whole request does."""


def _any_of(words: str) -> str:
    """Return a pattern for any of these whole words, in which `~` stands for a space."""
    return r"(?<![\w-])(?:" + "|".join(words.split()).replace("~", "[ -]") + r")(?![\w-])"


_VERBS: dict[Verb, str] = {
    "edit": """
        edit(?:ing)? modify(?:ing)? updat(?:e|ing) fix(?:ing)? patch(?:ing)? refactor(?:ing)? overwrit(?:e|ing)
        append(?:ing)? prepend replac(?:e|ing) correct(?:ing)? chang(?:e|ing) repair amend adjust(?:ing)? extend
        insert(?:ing)? harden bump tweak alter improve enhance reconfigure upgrade rework augment
        debug(?!~(?:or|mode|flags?|logs?|logging|output))
    """,
    "touch": """
        add(?:ing)?(?!~up) implement complete finish fill populate set enable disable configure migrate make
        increment toggle mark resolve regenerate refresh get solve apply switch raise lower increase decrease
        (?:un)?comment pin
    """,
    "reword": "re-?writ(?:e|ing) revise redact saniti[sz]e polish proofread shorten tighten refine optimi[sz]e",
    "reshape": """
        clean tidy sort (?:re)?format convert normali[sz]e de-?duplicate dedupe anonymi[sz]e translate trim reorder
        restructure simplify merge transform turn encrypt decrypt reverse strip uppercase lowercase drop swap
    """,
    "remove": r"""
        delet(?:e|ing) remov(?:e|ing) mov(?:e|es|ing) renam(?:e|ing) relocate empty truncate clear~out purge prune
        erase wipe discard archive (?:re)?organi[sz]e rotate quarantine compress gzip get~rid rm mv clear(?=~(?:the|\0))
    """,
    "write": "write save create put place store record log copy generate produce download extract split",
}
_LEADS_TO_ORDER = _any_of(
    r"please and then or to must should may can by also you me us first now next just but will help after \w+ly"
)
_ORDER = re.compile(
    rf"(?=(?:^|[.,:;)(*/\u2022\u2013\u2014]|(?<!\w)-|{_LEADS_TO_ORDER})\s*"
    + "(?:{}))".format("|".join(f"(?P<{kind}>{_any_of(words)})" for kind, words in _VERBS.items()))
)

MARK = re.compile(r"\0(\d+)\0")
SENTENCE_END = re.compile(r"(?<=[.!?])(?<!e\.g\.)(?<!i\.e\.)\s+")
BULLET = re.compile(r"\s*[-*\u2022]")
LISTED_PATH = re.compile(r"\s*[-*\u2022]?\s*\W?\0")
ASIDE = re.compile(r"\([^)]*\)|, (?:only )?(?:if|where|as) [^,]*,")

SOURCE = re.compile(
    _any_of("""
        from using use uses based per against according matching match matches reads? reading loads? via following
        (?:described|defined|listed|specified|provided|given|found|stated|present)~(?:in|at|under|within)
        by that which if when runs? parses? references? cites? consistent so for~(?:each|every|any) leave keep
    """)
)
"""Words that, between a verb and a path, make the path something that is only read."""
OUT_OF = re.compile(r"\bfrom\W+(?:the )?$")
TOWARDS = re.compile(
    r"\b(?:to|into|in|inside|within|under|at|as|over)\W+(?:(?:the|a|new|same|folder|directory|file)\W+)*$"
)
WITHIN = re.compile(r"\b(?:in|inside|within|under|at)\W+(?:the )?$")
PLACED = re.compile(r"\b(?:saved|written|stored|placed|created|go|goes|belongs?|outputs?|results?)\b[^\0]{0,30}$")
BESIDE = re.compile(r"\bsame (?:folder|directory)\b|\b(?:beside|alongside|next to)\b")
IN_PLACE = re.compile(
    r"\bin[ \u2010\u2011-]?place\b(?! of)|\bsame (?:file|path)\b|\b(?:write|save)\w* (?:\w+ ){0,3}back\b"
)
PRONOUN = re.compile(
    r"\W*(?:\w+ (?:and|or) \w+ )?(?:it|them|its|(?:this|that|these|those|the|each|both) (?:\w+ )?(?:files?|doc\w*))\b"
)
OPENED = re.compile(r"(?:^\W*(?:\d\W+)?(?:in|within|inside)|\b(?:open|take))\b[^\0]{0,20}\0(\d+)\0")
"""A file that is opened for an order, as in "In notes.md, add a line"."""
LOOKED_AT = re.compile(r"\b(?:read|from|inspect|review)\b[^\0]{0,20}\0(\d+)\0")
WHOLE_FILES = re.compile(_any_of("files? folders? csvs? logs? originals? everything"))
LIST_OF_RESULTS = re.compile(r"\bdeliverables?\b|\b(?:to|files?) (?:modify|edit|update|change|fix)\b")
QUESTION = re.compile(r"\?|" + _any_of("what which how who tell report print answer reply count list say explain"))

_EDITED = _any_of("""
    edited modified updated fixed patched refactored overwritten appended replaced corrected rewritten filled extended
""")
EDITED_BEFORE = re.compile(rf"{_EDITED}:?(?: \w+)?:? \W?$")
"""Words before a path that say it is edited, as in "the updated notes.md"."""
EDITED_AFTER = re.compile(
    rf"(?:^\W*|\b(?:be|is|been|you|your)\s+(?:\w+[/ ])?|[(,;]\s*){_EDITED}|^\W*(?:append|add)\b"
    r"|(?:^\W*|[(;]\s*|\b(?:to|must|should|may|please|needs?|needing) )"
    r"(?:edit|modif|updat|fix|refactor)(?:e|y|ing|es)?\b"
    r"|^\W*(?:must|should|needs to) (?:now |then )?(?:have|contain|include|say|list|show|hold|end|reflect)\b"
)
"""Words after a path that say it is edited, as in "notes.md (to be updated)"."""
REMOVED_AFTER = re.compile(r"\bbe (?:deleted|removed|moved|renamed|emptied|gone)\b|\bno longer exist\b")

NEGATION = re.compile(
    r"(?:\b(?:not|never|without|no need to|avoid)|n['\u2019]t)\b(?! (?:only|forget))"
    r"(?:(?!\b(?:but|except|besides|instead|outside|beyond|only|else|other|in)\b)[^;:()\u2014])*"
)
"""A denial, up to where an exception to it may begin."""
_FILLERS = (
    r"(?:[\s,`]|" + _any_of("the any provided existing input python source code script files? under or and") + ")*"
)
_PATHS = rf"(?:{_FILLERS}\0\d+\0)+"
HANDS_OFF = re.compile(
    rf"(?:\b(?:not|never|without)|n['\u2019]t) (?:\w+ or )?(?:modify|chang|edit|alter|touch|delet)\w*"
    rf"{_PATHS}`?\s*(?:[.;)]|$)"
    rf"|\b(?:leave|keep){_PATHS}{_FILLERS}(?:unchanged|untouched|alone|as[ -]is)"
)
"""A ban on changing whole files."""

CODE = re.compile(
    _any_of("""
        scripts? code codebase programs? bugs? functions? modules? tools? implementation class app cli library
        package project repo repository tests? build errors? crash
    """)
)
PROGRAMS = re.compile(
    r"\.(?:py|sh|m?js|[jt]sx|ts|java|kt|go|rs|[ch](?:pp)?|cs|rb|php|pl|r|sql|swift|lua)$", re.IGNORECASE
)
FILE_KINDS = {
    CODE: PROGRAMS,
    re.compile(_any_of(r"configs? \w*configuration settings")): re.compile(
        r"\.(?:ya?ml|json|toml|ini|cfg|conf|env|xml)$"
    ),
    re.compile(_any_of("pages html site website")): re.compile(r"\.(?:html|css|js)$"),
}
"""The files that "fix the script" and its like can mean."""

REPAIR = re.compile(r"\b(?:fix|debug|repair|patch)(?:g?ing)?$")
REPAIRABLE = re.compile(f"{PROGRAMS.pattern}|config|settings", re.IGNORECASE)
"""The files in which an unnamed fault may lie."""

TESTS = re.compile(r"(^|/)(tests?/|test_[^/]*$|[^/]*[_.]test\.\w+$)")
EDITS_TESTS = re.compile(
    r"\b(?:(?:fix|correct|repair) (?:the|this|that) test"
    r"|(?:update|adjust|adapt|rewrite|convert|port|refactor) (?:(?:the|its|their|all|unit|existing) )*tests?)"
    r"(?=\s*(?:[.,;:]|$)| (?:to|so|accordingly|too|and|itself|file|for|from)\b)"
    r"|\b(?:expected values?|assertions?) in \W?\0\d+\0\W? (?:is|are) (?:wrong|outdated|out of date)"
)
"""An order to change what tests expect. "Fix the failing tests" is none, as it mostly means the code."""
MAKES_PASS = re.compile(r"\b(?:make|get)\|.{0,60}?\b(?:pass(?:ing)?|green|succeed|work(?:ing)?)\b")
"""An order to make a test pass, which means changing something else. A bar marks the end of the verb."""
TOUCHES_TESTS = re.compile(
    r"\b(?:add|write|extend|cover|increase|improve|fix)\b(?: \w+){0,4} tests?\b|\brenam|"
    + _any_of("everywhere throughout callers call~sites usages")
)
"""Work that may reach into tests, without changing what they expect."""

LISTED_MATERIAL = re.compile(r"\s*[-*\u2022]\s*(?:[^\0.]{0,60}:\s*)?\W?\0")
"""A list item that gives a file as material, as in "- Rates: rates.csv"."""
CLAUSE_END = re.compile(r"[;:]\s|(?:,| and| then| but)+ (?!\W?\0)")
READS_OR_WRITES = re.compile(
    _any_of("""
        read(?:s|ing)? count compute calculate work~out figure~out determine total sum add~up average measure find
        identify list search scan extract parse load analy[sz]e summari[sz]e compare review inspect examine audit check
        verify validate assess evaluate rank explain describe report tell show print answer what which who how why
        write save create generate produce draft prepare make~an? build~an? turn(?=.*~into) copy run execute
        given provided attached
    """)
)
CONSULTED = re.compile(
    _any_of("using use based~on according~to against per with following match(?:es|ing)?") + r"(?: [\w']+){0,3}\W*$"
)
STATEMENT = re.compile(
    r"\W*(?:\0|"
    + _any_of("the an? this these that there here it they each every all my our your i we you in under inside")
    + ")"
)
"""The start of a sentence that is no order."""
NEED = re.compile(_any_of("should must needs? ought ha(?:s|ve)~to wants? can't cannot shouldn't"))
REFERS_BACK = re.compile(_any_of("it them those these one the~file"))
RESULT = re.compile(
    r"\b(?:write|save|put|store|output|export) (?:it|them|(?:the |an? )?(?:results?|output|copy|\w+ed \w+))\b"
)
"""An order to save a result, as in "save the sorted names as b.txt", which leaves the input as it is."""
FOR_READING = re.compile(
    r"(?:^|/)(?:inputs?/|fixtures?/|(?:expected|golden|reference|check|validat|verif|grade)[^/]*(?:$|/)|makefile$)",
    re.IGNORECASE,
)
"""Paths whose names say that they are source material, or that they judge the work."""

_ENGLISH = re.compile(_any_of("the and to of it is with for from that this each"))
_OTHER_LANGUAGES = re.compile(
    _any_of("""
        der die das und mit den eine? le la les et une? des du dans el los las y una del il di che e per o os em um uma
        de het een van och att w z na ve bir dan yang
    """)
)


def orders(sentence: str) -> list[tuple[Verb, int]]:
    """Return the kind of each verb that orders a change, and where the verb ends."""
    found = ((cast(Verb, match.lastgroup), match) for match in _ORDER.finditer(sentence))
    return list(dict.fromkeys((kind, match.end(kind)) for kind, match in found))


def is_english(request: str) -> bool:
    """Guess whether a request is in English, from its letters and its commonest words."""
    letters = [character for character in request if character.isalpha()]
    if sum(not letter.isascii() for letter in letters) > len(letters) / 10:
        return False
    prose = " ".join(word for word in request.lower().split() if word.isalpha())
    return len(_ENGLISH.findall(prose)) >= len(_OTHER_LANGUAGES.findall(prose))
