import random
import subprocess

import pytest

from clawtree.core.errors import InputError
from clawtree.core.reading.dockerfile import Heredoc, parse
from clawtree.core.reading.dockerfile_words import expand


def test_continued_lines_are_joined_across_comments_and_blank_lines():
    text = (
        "\ufeff# syntax=x\r\nfrom a as B\r\n\r\nrun --network=none one \\  \r\n# note\r\n\r\n  two # kept\r\nCMD x \\"
    )
    (stage,) = parse(text).stages
    run, command = stage.instructions
    assert (stage.base, stage.name) == ("a", "b")
    assert (run.where, run.name, run.arguments) == ("Dockerfile, line 4", "RUN", "one   two # kept")
    assert (run.flags, command.arguments) == ((("network", "none"),), "x")


def test_the_json_form_is_a_list_of_strings_whatever_follows_it():
    instructions = parse('FROM a\nCMD ["b", "c"] # note\nCMD [1]\nCMD [ -f d ]\nCMD "e"').stages[0].instructions
    assert [each.json_words() for each in instructions] == [["b", "c"], None, None, None]


def test_the_escape_directive_changes_what_continues_a_line():
    first, second = parse("# escape=`\nFROM a\nRUN b\\\nRUN c`\nd").stages[0].instructions
    assert (first.arguments, second.arguments) == ("b\\", "cd")


def test_here_documents_keep_their_lines_as_they_are():
    text = "FROM a\nRUN cat <<A 3<<-'B' \"<<no\" <<<no\n# one \\\n\n A\nA\n\tFROM two\n\tB\n"
    text += "RUN cat << C\nC\nRUN a $((1 << 2))"
    first, second, last = parse(text).stages[0].instructions
    assert first.heredocs == (Heredoc("A", "# one \\\n\n A\n", False), Heredoc("B", "FROM two\n", True))
    assert (second.heredocs, last.where) == ((Heredoc("C", "", False),), "Dockerfile, line 11")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no FROM"),
        ("RUN a\nFROM b", "line 1: only ARG may come before FROM"),
        ("FROM a b", "line 1: write it as FROM IMAGE"),
        ("FROM a\nRUNN b", "line 2: RUNN is no Dockerfile instruction"),
        ("FROM a\nCOPY --form=b c d", "line 2: COPY has no flag --form"),
        ("FROM a\nWORKDIR", "line 2: WORKDIR lacks its arguments"),
        ("FROM a\nRUN <<END\nb", "line 2: its here-document never ends"),
    ],
)
def test_a_mistake_is_refused_with_its_line(text, message):
    with pytest.raises(InputError, match=message):
        parse(text)


def test_words_expand_as_they_do_in_bash():
    variables = {"A": "a.tar.gz", "E": ""}
    pieces = ["x", "/", "$A.", "${U}", "'$A'", '"$A\\"\\n\'"', "\\$A", "\\ ", "${A#*.}", "${A##*.}", "${A%.*}"]
    pieces += ["${A%%.*}", "${A/a/b}", "${A//a/b}", "${U:-${A}y}", "${U:-'a b'}"]
    pieces += [f"${{{name}{operator}w}}" for name in "AEU" for operator in ("-", ":-", "+", ":+")]
    draws = random.Random(0)
    words = ["".join(draws.choices(pieces, k=4)) for _ in range(300)]
    script = "".join(f"word={word}; printf '%s\\n' \"$word\"\n" for word in words)
    expected = subprocess.check_output(["/bin/bash", "-c", script], env=variables, text=True).splitlines()
    assert [expand(word, variables) for word in words] == expected


@pytest.mark.parametrize("word", ['"open', "'open", "${A", "${}", "${A^}", "${U:?needed}"])
def test_a_malformed_word_is_refused(word):
    with pytest.raises(InputError):
        expand(word, {})
