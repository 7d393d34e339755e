"""A slip is an error exactly if the real bash, with a fake `vllm`, then starts other servers than without the slip."""

import os
import subprocess

import pytest

from ascendsim import AscendsimError
from ascendsim.preflight.reading.shell.unknowns import as_bash_has_them, plain
from ascendsim.preflight.reading.sources import read_launches

FAKE = '#!/bin/bash\nprintf "%s\\x1f" "${VLLM_X-}" "${@:2}" $\'\\x1e\' >> "$SERVED"\n'
SERVE = "vllm serve m --port 1 --enforce-eager\n"
LONG = "vllm serve m \\\n  --port 1 \\\n  --enforce-eager\n"
X = "export VLLM_X=a\n"


def crlf(text):
    return text.replace("\n", "\r\n")


# Each has the script as it was meant, the script with its slip, and the code and the line of the finding.
HARMFUL = [
    *(
        (text, crlf(text), code, line)
        for text, code, line in [
            (f"#!/bin/bash\n{LONG}", "command-cut", 2),
            (f"\n{SERVE}", "stray-character", 2),
            (f"\n{X}vllm serve m --port 1\n", "stray-character", 2),
            ("\nM=m\nvllm serve $M --port 1 # one\n", "stray-character", 2),
            ("vllm serve m --port 1 \n", "stray-character", 1),
            ("vllm serve m > log 2>&1\n", "stray-character", 1),
            ("\nif true; then\n  vllm serve m #\nfi\n", "stray-character", 2),
            ("\nfor p in 1; do\n  vllm serve m --port $p #\ndone\n", "stray-character", 2),
            ("\nf() {\n  vllm serve m #\n}\nf #\n", "stray-character", 2),
            ("\ncase a in\na) vllm serve m ;;\nesac\n", "stray-character", 2),
            ("P=1\nvllm serve m --port $((P + 1)) #\n", "stray-character", 1),
            ('A=(--port 1)\nvllm serve m "${A[@]}" #\n', "stray-character", 1),
        ]
    ),
    (X + SERVE, f"\ufeff{X}{SERVE}", "stray-character", 1),
    (X + SERVE, f"export\xa0VLLM_X=a\n{SERVE}", "stray-character", 1),
    (X + SERVE, f"\u3000{X}{SERVE}", "stray-character", 1),
    (X + SERVE, f"export VLLM_X\uff1da\n{SERVE}", "stray-character", 1),
    (X + SERVE, f"export VLLM_X=\u201ca\u201d\n{SERVE}", "stray-character", 1),
    (LONG, LONG.replace("  --e", "\xa0\xa0--e"), "stray-character", 3),
    (SERVE, SERVE.replace("--e", "\u2013e"), "stray-character", 1),
    ("""vllm serve m -cc '{"a":1,"b":2}'""", """vllm serve m -cc '{"a":1\uff0c"b":2}'""", "stray-character", 1),
    (LONG, LONG.replace("1 \\", "1 \\ "), "command-cut", 2),
    (LONG, LONG.replace("1 \\", "1\\\t"), "command-cut", 2),
    (LONG, LONG.replace("1 \\", "1 \\ # the port"), "command-cut", 2),
    (LONG, LONG.replace("1 \\", "1 # the port \\"), "command-cut", 3),
    (LONG, LONG.replace("1 \\", "1"), "command-cut", 3),
    (LONG, LONG.replace("1 \\", "1 \\\n"), "command-cut", 4),
    (LONG, LONG.replace("1 \\", "1 \\\n  # --seed 1 \\"), "command-cut", 4),
    ("vllm serve m -cc \\\n'{}'", "vllm serve m -cc\n'{}'", "command-cut", 2),
    (f"VLLM_X=a \\\n{SERVE}", f"VLLM_X=a \\ \n{SERVE}", "command-cut", 1),
    *((X + SERVE, f"{line}\n{SERVE}", "variable-lost", 1) for line in ("export VLLM_X = a", "export VLLM_X =a")),
    *((X + SERVE, f"{line}\n{SERVE}", "variable-lost", 1) for line in ("export VLLM_X= a", "export $VLLM_X=a")),
    (f"export VLLM_X=0,1\n{SERVE}", f"export VLLM_X=0, 1\n{SERVE}", "variable-lost", 1),
    *(
        ("P=2\nvllm serve m --port ${P:-1}", f"{line}\nvllm serve m --port ${{P:-1}}", "variable-lost", 1)
        for line in ("P = 2", "P =2", "P= 2", "local P=2")
    ),
    ("A='--port 2'\nvllm serve m $A", "A=--port 2\nvllm serve m $A", "variable-lost", 1),
    ("P=1\nP=2\nvllm serve m --port $P", "readonly P=1\nP=2\nvllm serve m --port $P", "variable-lost", 2),
    (SERVE + SERVE, f"{SERVE}export VLLM_X=a \\\n{SERVE}", "command-cut", 2),
    (SERVE, f"set -e\nUNUSED = 1\n{SERVE}", "variable-lost", 2),
    (SERVE, f"set -e\nn=0\n((n++))\n{SERVE}", "script-stops", 3),
    (SERVE, f"set -o errexit\nf() {{ [ a = b ] && echo; }}\nf\n{SERVE}", "script-stops", 3),
    (SERVE, f"set -eo pipefail\nfalse | cat\n{SERVE}", "script-stops", 2),
    (SERVE, f"set -e\nread -r -d '' J <<EOF\n{{}}\nEOF\n{SERVE}", "script-stops", 2),
    (SERVE, f"set -u\nLOG_FOLDER=a\necho $LOG_FOLDR\n{SERVE}", "script-stops", 3),
    (SERVE, f"A=\n: ${{A:?}}\n{SERVE}", "script-stops", 2),
    (SERVE + SERVE, f"exec {SERVE}{SERVE}", "script-stops", 1),
    (SERVE + SERVE, f"{SERVE}[ a = b ] || exit 1\n{SERVE}", "script-stops", 2),
]
HARMLESS = [
    crlf("#!/bin/bash\nset -e\n\necho starting\nvllm serve m --port 1 --enforce-eager &\n") + "wait",
    f"\ufeff#!/bin/bash\n{SERVE}",
    f"UNUSED = 1\n{SERVE}",
    f"{SERVE}export VLLM_X = a",
    f"{SERVE}echo a\n  --b",
    f"readonly P=1\nP=1\n{SERVE}",
    f"{SERVE}exit 0\n{SERVE}",
    f"VLLM_X=a\n{SERVE}",
    f"#!/bin/sh\n[[ a ]]\n{SERVE}",
]
CLEAN = [
    f"MSG=\u201chi\u201d\necho \u542f\u52a8\uff1a $MSG \u2013x\n# \u201ca\u201d \\ \n{SERVE}",
    """vllm serve /\u6a21\u578b\uff08a\uff09/m --hf-overrides '{"a": "\u201cb\u201d\xa0"}' --x 'a\\ '""",
    "vllm serve m `# the port` \\\n --port 1 \\\n # --enforce-eager",
    f"VLLM_X= {SERVE}",
    f"say '== start'\nsay \"= 1\"\n{SERVE}",
    f"A=1\nexport VLLM_X= A\nIFS= read -r a <<< b\necho = 1\n{SERVE}",
    "VLLM_PORT=1\nvllm serve m --port $VLLM_PORT",
    f"set -a\nVLLM_X=a\nset +a\n{SERVE}",
    f"set -euo pipefail\n[ a = b ] && echo\n! true\nfalse || true\nif false; then :; fi\nn=$((0))\n{SERVE}",
    f"set -e\nf() {{ false; echo; }}\nif f; then :; fi\nf || :\nx=$(false; echo)\nfalse | cat\n(false) &\n{SERVE}",
    f"set -e\nset +e\nfalse\nset -e\nfor i in 1; do [ a = b ] && :; done\nwhile false; do :; done\n{SERVE}",
    f'set -u\nA=()\necho ${{B:-}} ${{C+x}} "$@" "${{A[@]}}" $# $PATH $LINENO $BASH_SOURCE\n{SERVE}',
    f"f() {{ local -r a=$1; }}\nf 1; f 2\nexport -f f\n{SERVE}",
    f"set -e\nw() {{ for i in 1 2; do if ls; then return 0; fi; sleep 1; done; exit 1; }}\nw\n{SERVE}",
    f"for i in 1 2; do ls && break; [ $i = 2 ] && exit 1; sleep 1; done\n{SERVE}",
    f"ls /absent || {SERVE}",
    "mapfile -t p <<< $'1\\n2'\nset -- ${p[1]}\nvllm serve m --port $1",
]


@pytest.fixture
def by_bash(write, tmp_path):
    write(FAKE, "bin/vllm").chmod(0o755)

    def by_bash(text):
        served = write("", "served")
        env = {"PATH": f"{tmp_path / 'bin'}:{os.defpath}", "SERVED": str(served), "LC_ALL": "C.UTF-8"}
        subprocess.run(["bash", write(text, "real.sh")], env=env, cwd=tmp_path, capture_output=True, check=False)
        return [line.split("\x1f")[:-1] for line in served.read_bytes().decode().split("\x1e\x1f")[:-1]]

    return by_bash


@pytest.fixture
def read(write):
    return lambda text, name="s.sh", **given: read_launches([write(text, name)], given)


def servers(launches):
    commands = (server.command for server in launches.servers)
    return [[plain(each.env.get("VLLM_X", "")), *map(plain, as_bash_has_them(each.words))] for each in commands]


def findings(launches, severity):
    problems = (each for each in launches.reading.problems if each.severity == severity)
    return [(each.details.code, int(each.where.rpartition(":")[2])) for each in problems]


@pytest.mark.parametrize(("meant", "slipped", "code", "line"), HARMFUL)
def test_a_slip_that_changes_a_server_is_one_error_at_its_line(by_bash, read, meant, slipped, code, line):
    assert by_bash(slipped) != by_bash(meant) == servers(read(meant))
    assert findings(read(meant), "error") == []
    assert findings(read(slipped), "error") == [(code, line)]


@pytest.mark.parametrize("text", HARMLESS)
def test_a_slip_that_changes_no_server_is_a_warning(by_bash, read, text):
    launches = read(text)
    assert servers(launches) == by_bash(text)
    assert (findings(launches, "error"), len(findings(launches, "warning"))) == ([], 1)


@pytest.mark.parametrize("text", CLEAN)
def test_what_only_looks_like_a_slip_is_no_finding(by_bash, read, text):
    launches = read(text)
    assert (servers(launches), launches.reading.problems) == (by_bash(text), [])


@pytest.mark.parametrize("text", [LONG.replace("1 \\", "1"), f"export VLLM_X = a\n{SERVE}", f"VLLM_X=a\n{SERVE}"])
def test_the_server_lacks_what_it_lacks_under_bash(by_bash, read, text):
    assert servers(read(text)) == by_bash(text)


def test_a_carriage_return_after_a_number_or_json_is_only_a_warning(read):
    launches = read(crlf("export VLLM_X=1\nP=1\nvllm serve m --port $P -cc '{\n\"a\": 1}'\n"))
    assert (findings(launches, "error"), servers(launches)[0][0]) == ([], "1\r")


def test_a_page_with_crlf_is_pasted_and_so_is_clean(read):
    launches = read(crlf(f"\ufeff# Start\n```bash\n{X}{LONG}{LONG}```\n"), "page.md")
    assert (servers(launches)[0], launches.reading.problems) == (["a", "m", "--port", "1", "--enforce-eager"], [])


def test_what_a_site_fills_into_a_page_is_no_slip(read):
    assert read(f"```\nexport IMAGE=a:{{{{ version }}}}\n{SERVE}```\n", "page.md").reading.problems == []


def test_a_slip_in_an_earlier_block_of_a_page_counts_and_its_prose_does_not(read):
    launches = read(f"```\n--help shows more\n```\n```\nexport VLLM_X = a\n```\n```\n{SERVE}```\n", "page.md")
    assert (findings(launches, "error"), findings(launches, "warning")) == ([("variable-lost", 5)], [])


@pytest.mark.parametrize("content", [f"#!/bin/bash\n{SERVE}".encode("utf-16"), f"#!/bin/bash\r{SERVE[:-1]}\r".encode()])
def test_a_file_that_bash_cannot_read_is_an_error(by_bash, read, content):
    assert (by_bash(content), findings(read(content), "error")) == ([], [("stray-character", 1)])


@pytest.mark.parametrize(("start", "errors"), [("./inner.sh", [("stray-character", 1)]), ("bash inner.sh", [])])
def test_crlf_in_the_first_line_stops_a_script_that_is_started_by_its_name(by_bash, read, write, start, errors):
    write(f"#!/bin/bash\r\n{SERVE}", "inner.sh").chmod(0o755)
    assert (findings(read(start), "error"), bool(by_bash(start))) == (errors, not errors)


def test_a_sourced_file_with_crlf_spoils_the_values(read, write):
    write(crlf(f"# Settings\n{X}"), "env.sh")
    [problem] = read(f". ./env.sh\n{SERVE}").reading.problems
    assert (problem.severity, problem.where[-8:], "VLLM_X" in problem.details.describe()) == ("error", "env.sh:2", True)


PROXY = "python proxy.py --prefiller-hosts a\n"


@pytest.mark.parametrize(
    ("text", "severity"),
    [
        (f"#!/bin/bash\n{SERVE}{SERVE}", "error"),
        (f"#!/bin/bash\nnohup {SERVE[:-1]} 2>&1 | tee log\n{PROXY}", "error"),
        (f"#!/bin/bash\nmooncake_master --port 1\n{SERVE}", "error"),
        ("#!/bin/bash\nfor p in 1 2; do vllm serve m --port $p; done", "error"),
        (f"#!/bin/bash\nssh a {SERVE}ssh b {SERVE}", "error"),
        (f"{SERVE[:-1]} &\n{SERVE}{PROXY}", "error"),
        (f"\n{SERVE}{SERVE}", "warning"),
        (f"#!/bin/bash\n{SERVE}# In another terminal\n{SERVE}", "warning"),
        (f"#!/bin/bash\nHCCL_IF_IP=192.0.2.1 {SERVE}HCCL_IF_IP=192.0.2.2 {SERVE}", "warning"),
        (f"#!/bin/bash\nf() {{ {SERVE}}}\nf &\n({SERVE}) &\ntrue && {SERVE[:-1]} | tee log &\n{PROXY}", None),
        (f"#!/bin/bash\ntimeout 9 {SERVE}ssh a '{SERVE[:-1]} &'\ndocker run -d i {SERVE}{SERVE}", None),
        (f"#!/bin/bash\nssh a bash <<EOF &\n{SERVE}EOF\n{SERVE}", None),
        (f"#!/bin/bash\npython check_proxy.py\nwhile true; do {SERVE}done", None),
    ],
)
def test_a_service_without_an_ampersand_keeps_the_next_from_starting(read, text, severity):
    found = [(each.details.code, each.severity, each.where[-2:]) for each in read(text).reading.problems]
    assert found == ([("script-waits", severity, ":2")] if severity else [])


@pytest.mark.parametrize("line", ["set -u; echo $LOGS", ": ${LOGS:?}"])
def test_a_variable_that_the_caller_must_set_is_asked_for(read, line):
    with pytest.raises(AscendsimError, match=r"(?s)s\.sh:1: .* --var LOGS=VALUE"):
        read(f"{line}\n{SERVE}")
    assert read(f"{line}\n{SERVE}", LOGS="a").reading.problems == []


@pytest.mark.parametrize("line", ["set -u; echo $HF_TOKEN $LD_LIBRARY_PATH", "set -u; . /etc/absent; echo $LOGS"])
def test_a_variable_that_the_machine_may_have_is_only_noted(read, line):
    reading = read(f"{line}\n{SERVE}").reading
    assert (reading.problems, "from the environment" in " ".join(reading.notes)) == ([], True)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"strace {SERVE}", "what strace starts"),
        ("if ls; then bash other.sh; fi", "its commands were left out"),
        ("ls || export VLLM_X=a", "its commands were left out"),
        ("export $(grep . .env | xargs)", "were left out"),
        ("declare -i n=1+1", "plain assignment"),
    ],
)
def test_what_is_not_followed_is_named(read, line, words):
    reading = read(f"{line}\n{SERVE}").reading
    assert words in " ".join([*reading.notes, *reading.unchecked])


def test_a_script_that_a_slip_makes_unusable_names_the_slip_first(plan):
    with pytest.raises(AscendsimError, match=r"^\S*s0\.sh:1: a space or a comment follows the backslash"):
        plan("vllm serve \\ \n  qwen3-tiny")
