"""Generated scripts whose only program prints its arguments and one variable of its environment."""

import re
import subprocess

from hypothesis import assume, given, settings
from hypothesis import strategies as st
from reading import commands_of, words_of

from ascendsim.preflight.reading.shell.unknowns import plain

SHOW = """show() { printf '%s\\x1f' "$(printenv E)" "$@"; printf '\\x1e'; }\n"""
START = "n=3; m=-2; a='x  y'; b=p/q.r.s; e=; arr=(one 'two three' 4); set -- first 'se cond'\n"
# «name» stands for one of that rule's forms, and «a¦b» for either text. The first form of a rule ends the nesting.
GRAMMAR = {
    "name": ["a", "b", "e", "u", "E"],
    "number": [
        "«0¦1¦7¦n¦m¦$n¦${#a}¦${#arr[@]}¦n[0]¦0x1f¦010¦$#»",
        "«number» «+¦-¦*¦<¦==¦&&¦||¦&¦|¦>=» «number»",
        "(«number») «/¦%¦**¦<<» 3",
        "(«number» ? «number» : «number»)",
        "«-¦!¦~»(«number»)",
    ],
    "letters": ["x", "--port", "k=v", "1", "a.b", "中", "/p", ":", "%", "x,y"],
    "expansion": [
        "${«name»}",
        '${«name»«:-¦-¦:+¦+¦:=»«d¦d e¦"d e"¦$b¦${u:-z}¦»}',
        "${«name»«#¦##¦%¦%%»«*.¦.*¦x¦*/¦?¦[px]»}",
        "${«name»«/¦//»«.¦ ¦x*¦?»/«¦_¦$n»}",
        "${«b:2¦b:1:3¦b: -2¦b^^¦1¦2¦3¦arr[1]¦arr[-1]¦arr[n-1]»}",
        "$(( «number» ))",
        "«$(echo \"$a\" z)¦$(seq -s, 0 $n)¦`echo x`¦$(printf '%s-%03d' x 7)¦$(basename a/b)»",
        "«$(printf 'h %.0s' 1 2)¦$(printf %.2s abc)»",
    ],
    "double": ["«letters»", "«expansion»", "« ¦\\\"¦\\$¦'¦\\x¦{¦}¦\\\n»", "«double»«double»"],
    "single": ["«letters»", '« ¦"¦$a¦\\¦{"k": 1}¦\n¦#»', "«single»«single»"],
    "value": ["«letters»", "«expansion»", '"«double»"', "'«single»'", "«\"\"¦\\;¦$'a\\tb'»", "«value»«value»"],
    "word": [
        "«value»",
        "«value»«value»",
        '«"$@"¦$@¦"$*"¦"${arr[@]}"¦${arr[*]}¦"${arr[@]:1}"¦"${!arr[@]}"¦x"${arr[@]}"y¦$u»',
        "«{1..3}¦p{a,b}q¦{0..4..2}¦{x}¦a\\\nb»",
    ],
    "condition": [
        '[ «-z¦-n¦! -z» "$«name»" ]',
        '[ "$«name»" «=¦!=» "«double»" ]',
        "[ $(( «number» )) «-lt¦-ge¦-eq» 3 ]",
        '[[ $«name» == «x*¦"x*"¦*.s» «&&¦||» $n -gt 2 ]]',
        "«[[ $b =~ ^p/(q|z)\\. ]]¦true¦false»",
        "(( «number» ))",
    ],
    "show": ["show «word»", "show «word» «word» «word»", "show «word» \\\n  «word» \\\n  «word»"],
    "simple": [
        "«show»",
        "E=«value» «show»",
        "«show» 2>/dev/null «word»",
        "«¦export »«name»«¦+»=«value»",
        "arr«¦+»=(0 1 2 «word» «word»)",
        "«unset a¦shift¦export b¦show x # a comment's \\¦((m++))¦let m*=2¦n=$((n % 3 + 1))»",
    ],
    "statement": [
        "«simple»",
        "«simple»\n«statement»",
        "if «condition»; then\n«statement»\nelif «condition»; then\n«statement»\nelse\n«statement»\nfi",
        "«condition» «&&¦||» «show»",
        "for a in «word» «word»; do\n«statement»\ndone",
        "for ((i = 0; i < 2; i++)); do\nshow $i\n«simple»\ndone",
        "f() {\nlocal a=«value»\n«simple»\n}\nf «word»",
        "(\n«statement»\n)",
        'case "$«name»" in\nx*|p*) «statement»\n;;\n*) «statement»\n;;\nesac',
    ],
}


def grown(text, rng, depth=0):
    def choice(found):
        forms = GRAMMAR.get(found[1]) or found[1].split("¦")
        return grown(forms[0] if depth > 6 and found[1] in GRAMMAR else rng.choice(forms), rng, depth + 1)

    return re.sub("«([^»]*)»", choice, text)


@settings(max_examples=400)
@given(st.randoms(use_true_random=True).map(lambda rng: grown("«statement»\n«statement»", rng)))
def test_the_evaluator_gives_the_commands_that_bash_runs(body):
    assume(not (re.search(r"for a in .*arr\[", body) and "arr+=" in body))  # Such a loop can grow exponentially.
    script = f'{START}{body}\nshow "$a" "$b" "$e" "$m"\n'
    real = subprocess.run(["bash", "-fc", SHOW + script], env={"LC_ALL": "C.UTF-8"}, capture_output=True, text=True)
    expected = [line.split("\x1f")[:-1] for line in real.stdout.split("\x1e")[:-1]]
    ours = [[plain(each.env.get("E", "")).rstrip("\n"), *words_of(each)[1:]] for each in commands_of(script)[0]]
    assert (ours, real.stderr) == (expected, "")
