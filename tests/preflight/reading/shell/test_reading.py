import pytest
from reading import commands_of, words_of

from ascendsim import AscendsimError
from ascendsim.preflight.reading.shell.unknowns import is_unknown


def served(text, folder=".", **given):
    return [words_of(each)[2:] for each in commands_of(text, folder, **given)[0] if each.words[0] == "vllm"]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("nohup numactl -N 0 env -u X timeout 9 vllm serve m > log 2>&1 --port 1 &", [["m", "--port", "1"]]),
        ("vllm serve m 2>&1 | tee log", [["m"]]),
        ('c=$(cat <<EOF\n{"p": $((1 + 1))}\nEOF\n)\nvllm serve "$c"', [['{"p": 2}']]),
        ("cat > a.sh <<'EOF'\nvllm serve $1\nEOF\nbash a.sh x; . ./a.sh y", [["x"], ["y"]]),
        ('IFS=, read -ra ds <<< 4,5\nfor d in "${ds[@]}"; do vllm serve $d & done', [["4"], ["5"]]),
        ('declare -A p=([a]=1 [b]=2); eval "vllm serve ${p[b]}"', [["2"]]),
        ("if [ ! -d /models/m ]; then echo no; exit 1; fi\ncd /x || exit\nvllm serve m", [["m"]]),
        ("until curl -s localhost; do sleep 1; done; vllm serve m", [["m"]]),
        ("while true; do curl x && break; sleep 1; done; vllm serve m", [["m"]]),
        ("while true; do vllm serve m; sleep 5; done; vllm serve never", [["m"]]),
        ("i=0; while [ $i -lt 2 ]; do vllm serve $i; i=$((i+1)); done", [["0"], ["1"]]),
        ("# 启动 “服务”\nvllm serve m # 注释", [["m"]]),
    ],
)
def test_it_finds_the_servers(text, expected):
    assert served(text) == expected


def test_popd_returns_to_the_folder_of_its_pushd(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a/run.sh").write_text("vllm serve inner")
    (tmp_path / "run.sh").write_text("vllm serve outer")
    text = "pushd a; pushd /x; cd /y; popd; bash ./run.sh; popd; bash ./run.sh"
    assert served(text, tmp_path) == [["inner"], ["outer"]]


def test_nothing_is_executed_or_written(tmp_path):
    (tmp_path / "keep").write_text("kept")
    text = "rm keep; echo x > keep; touch new; x=$(mkdir d); cat <<EOF > f\nx\nEOF\n: `rm keep`; vllm serve m"
    assert served(text, tmp_path) == [["m"]]
    assert {file.name: file.read_text() for file in tmp_path.iterdir()} == {"keep": "kept"}


@pytest.mark.parametrize("name", ["ip", "$(hostname -I)"])
def test_what_cannot_be_known_stays_marked_until_it_is_given(name):
    text = 'ip=$(hostname -I)\nvllm serve "http://$ip" <your port>'
    assert list(map(is_unknown, served(text)[0])) == [True, True]
    assert served(text, **{name: "a", "your port": "1"}) == [["http://a", "1"]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("\nwhile true; do i=$((i+1)); done", "t.sh:2: the script is still running"),
        ("f() { f; }\nf", "t.sh:1: calls are nested"),
        (":(){ :|:& };:", "t.sh:1"),
        ("x=a\nwhile :; do x=$x$x; done", "t.sh:2"),
        ("echo {1..999999999}", "t.sh:1"),
        ("\nif\xa0true; then vllm serve m; fi", "t.sh:2:3: this is a special space"),
        ("\nif true; then vllm serve m", "not valid bash"),
        ("if [ $(hostname) = a ]; then vllm serve a; else vllm serve b; fi", "decides which server starts"),
    ],
)
def test_what_cannot_be_followed_is_named_with_its_line(text, words):
    with pytest.raises(AscendsimError) as raised:
        commands_of(text)
    assert words in str(raised.value)
