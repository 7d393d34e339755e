"""This module finds the deployments of a Markdown page. A tutorial shows several, each spread over some blocks."""

import itertools
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ascendsim.errors import ScenarioError
from ascendsim.preflight.reading.launches import Launches, options_of
from ascendsim.preflight.reading.shell.files import Script
from ascendsim.preflight.reading.shell.markdown import Block, python_blocks, shell_blocks
from ascendsim.preflight.reading.shell.state import Command, Shell

_SERVES = re.compile(r"^[^#\n]*(?:\bvllm[\"']?\s+serve\b|-m\s+vllm\.entrypoints)", re.M)
_LAUNCHES = re.compile(r"^[^#\n]*python\S*\s+\S*launch_(online_)?dp\w*\.py", re.M)
_PROXIES = re.compile(r"^[^#\n]*python\S*\s+\S*proxy\w*\.py", re.M)
_TEMPLATE = re.compile(r"\$\{?[2-7]\b")
_TRANSFERS = re.compile(r"[ke][vc][-_]transfer[-_]config")
_SIDES = ("ec_producer", "kv_producer", "kv_consumer")  # in the order that tutorials have them


@dataclass
class Deployment:
    """A deployment has the code blocks of a Markdown page that together start one cluster."""

    servers: list[Block]
    launchers: list[Block] = field(default_factory=list)
    proxies: list[Block] = field(default_factory=list)
    preludes: list[Block] = field(default_factory=list)  # of its section, which may set variables or write files
    launcher_source: Script | None = None

    @property
    def title(self) -> str:
        return f"line {self.servers[0].script.first_line}, {self.servers[0].heading or 'no heading'}"

    @property
    def transfers(self) -> bool:
        """Return whether a server has a config for KV transfer or for encoder cache transfer."""
        return any(_TRANSFERS.search(block.script.text) for block in self.servers)


def deployments(page: Script) -> list[Deployment]:
    """Return the page's deployments, each with the launchers, proxies and preparing blocks that belong to it."""
    blocks = list(shell_blocks(page))
    found = _group_servers(blocks)
    starts = [blocks.index(each.servers[0]) for each in found]
    ends = [*starts[1:], len(blocks)]
    server_headings = {block.heading for each in found for block in each.servers}
    all_tabs = {tab for each in found for block in each.servers for tab in block.tabs}
    for each, start, end in zip(found, starts, ends, strict=False):
        headings = {block.heading for block in each.servers}
        of_others = server_headings - headings
        own = blocks[start:end]
        later = [block for block in blocks[end:] if block.heading not in of_others]
        # A block under the tab of another deployment, such as that for other hardware, is not this one's.
        their_tabs = all_tabs - {tab for block in each.servers for tab in block.tabs}
        own, later = ([block for block in part if their_tabs.isdisjoint(block.tabs)] for part in (own, later))
        if any(_TEMPLATE.search(block.script.text) for block in each.servers):
            each.launchers = _in_order_of(each.servers, _serving(own, later, _LAUNCHES))
            each.launcher_source = _launcher_for(each, page)
        sides = {_side(block) for block in each.servers} - {None}
        if len(sides) > 1:
            tabs = set(each.servers[0].tabs)
            in_no_other_tab = [block for block in later if tabs.issuperset(block.tabs)]
            fitting = [block for block in in_no_other_tab if _is_layerwise([block]) == _is_layerwise(each.servers)]
            each.proxies = _serving(own, fitting, _PROXIES)
        before_last_server = blocks[: blocks.index(each.servers[-1])]
        each.preludes = [block for block in before_last_server if _is_prelude(block, headings)]
    return found


def _is_layerwise(blocks: Sequence[Block]) -> bool:
    """Return whether the blocks name a layerwise connector or proxy. Each of those needs the other."""
    return any("layerwise" in block.script.text.lower() for block in blocks)


def _group_servers(blocks: Sequence[Block]) -> list[Deployment]:
    """Group the blocks that start a server into deployments. Their other fields are still empty."""
    found: list[Deployment] = []
    for block in blocks:
        if not _SERVES.search(block.script.text):
            continue
        if found and _continues(found[-1].servers, block):
            found[-1].servers.append(block)
        else:
            found.append(Deployment([block]))
    return found


def _is_prelude(block: Block, headings: set[str]) -> bool:
    """Return whether a block starts nothing, and is in one of the sections or may write a file."""
    text = block.script.text
    if block.heading not in headings and "<<" not in text:
        return False
    return not any(pattern.search(text) for pattern in (_SERVES, _LAUNCHES, _PROXIES))


def _launcher_for(deployment: Deployment, page: Script) -> Script | None:
    """Return the last launcher that the page shows before the deployment's command, or else its first one.

    One that lacks an option of that command is not meant, if another has them all.
    """
    sources = [each for each in python_blocks(page) if "--dp-size" in each.text and "subprocess" in each.text]
    options = {option for block in deployment.launchers for option in re.findall(r"--\w[\w-]+", block.script.text)}
    sources = [each for each in sources if all(option in each.text for option in options)] or sources
    line = max(block.script.first_line for block in (*deployment.servers, *deployment.launchers[:1]))
    earlier = [each for each in sources if each.first_line < line]
    if earlier:
        return earlier[-1]
    return sources[0] if sources else None


def _side(block: Block) -> int | None:
    """Return the index of the block's side, or None if the block has no side or several."""
    sides = [index for index, role in enumerate(_SIDES) if re.search(rf"^[^#\n]*{role}", block.script.text, re.M)]
    return sides[0] if len(sides) == 1 else None


def _continues(blocks: Sequence[Block], block: Block) -> bool:
    """Return whether a server's block belongs to the same deployment as the `blocks` before it."""
    sides = [_side(each) for each in blocks]
    side, last_side = _side(block), sides[-1]
    in_same_section = block.heading == blocks[-1].heading
    if side is None or last_side is None:
        # A further node of one cluster has no API server, or has a rank above 0.
        is_further_node = bool(re.search(r"--headless|-rank[ =]+\"?[1-9]", block.script.text))
        return side == last_side and in_same_section and is_further_node
    if len(set(sides)) == 1:
        return side != last_side or in_same_section
    if side == last_side:
        return in_same_section or (len(blocks) < 4 and block.tabs == blocks[-1].tabs)
    return side > last_side and side not in sides


def _serving(own: Sequence[Block], later: Sequence[Block], pattern: re.Pattern[str]) -> list[Block]:
    """Return a deployment's own matching blocks.

    Without any, return those of a later section, which deployments share.
    """
    if matching := [block for block in own if pattern.search(block.script.text)]:
        return matching
    shared = [block for block in later if pattern.search(block.script.text)]
    return [block for block in shared if block.heading == shared[0].heading]


def _in_order_of(servers: Sequence[Block], launchers: list[Block]) -> list[Block]:
    """Sort the launchers as their templates stand, if the text above each names its side. Decode often starts first."""
    order = [{1: "prefill", 2: "decode"}.get(_side(block) or 0) for block in servers]
    last_lines = (block.lead.strip().rpartition("\n")[2].lower() for block in launchers)
    named = [set(re.findall("prefill|decode", line)) for line in last_lines]
    if not all(len(each) == 1 and each <= {*order} for each in named):
        return launchers
    places = {block: order.index(side) for block, [side] in zip(launchers, named, strict=True)}
    return sorted(launchers, key=places.__getitem__)


def follow(deployment: Deployment, launches: Launches) -> None:
    """Interpret a deployment's blocks as a reader would paste them, and add what they start to `launches`."""
    first = deployment.servers[0].script
    base = launches.shell(first)
    origin = first.name
    launches.reading.headings = " ".join((deployment.servers[0].heading, *deployment.servers[0].tabs))
    base.pasted = True
    launches.launcher_of_the_page = deployment.launcher_source
    headings = {block.heading for block in deployment.servers}
    for block in deployment.preludes:
        _follow_prelude(block, base, launches, is_own=block.heading in headings)
    base.exported &= {*launches.shell(first).exported} | _exported_by(deployment.preludes, deployment.servers)
    templates = [block for block in deployment.servers if deployment.launchers and _TEMPLATE.search(block.script.text)]
    for block in (*deployment.servers, *deployment.launchers):
        if block not in templates:
            launches.follow(block.script, base.copy(), origin, block.script.where(0))
    waiting = launches.launchers
    launches.launchers = []
    for command, template in _pairs(waiting, templates):
        launches.launch(replace(command, env=base.environment() | command.env), origin, template.script)
    for block in deployment.proxies:
        if block not in deployment.servers:
            try:
                launches.follow(block.script, base.copy(), origin)
            except ScenarioError as error:
                launches.reading.unchecked[f"the proxy at {error.where}, because {error.problem}"] = None


def _follow_prelude(block: Block, base: Shell, launches: Launches, *, is_own: bool) -> None:
    """Follow a block that comes before the servers. It may be any text at all, so only its harm to them is reported."""
    reading = launches.reading
    pending = [*base.pending]
    notes, unchecked = dict(reading.notes), dict(reading.unchecked)
    reading.slips.quiet = True
    try:
        Launches(reading, launches.cluster).follow(block.script, base, block.script.name)
    except ScenarioError as error:
        if is_own and re.search(r"(?m)^\s*export\s", block.script.text):
            notes[f"{error.where}: {error.problem}, so this block's variables may be missing."] = None
    reading.slips.quiet = False
    reading.notes, reading.unchecked = notes, unchecked
    base.options.clear()  # The reader may have saved the block as a script of its own.
    base.readonly.clear()
    if not is_own:
        base.pending = pending


def _exported_by(preludes: Sequence[Block], servers: Sequence[Block]) -> set[str]:
    """Return the variables that the servers' own section exports. Other sections do not set their environment."""
    headings = {block.heading for block in servers}
    names: set[str] = set()
    for block in preludes:
        if block.heading in headings:
            names.update(re.findall(r"\bexport\s+(\w+)", block.script.text))
    return names


def _pairs(commands: Sequence[Command], templates: Sequence[Block]) -> Iterator[tuple[Command, Block]]:
    """Pair each launch command with its template.

    Use the file's name if the page gives it, and if each cluster then has templates of its own.
    Otherwise pair them in order: one to one, or one side to one cluster.
    """
    named, groups = [_named(command, templates) for command in commands], _clusters(commands)
    if all(named) and len(set(named)) >= min(len(groups), len(templates)):
        yield from ((command, block) for command, block in zip(commands, named, strict=True) if block)
        return
    if len(commands) == len(templates):
        yield from zip(commands, templates, strict=True)
        return
    sides = [list(group) for _, group in itertools.groupby(templates, _side)]
    if len(groups) != len(sides):
        remedy = "Save each node's template and launch command as files, and check those."
        raise ScenarioError("cannot tell which template this launch command goes with", remedy, commands[0].where)
    for group, side in zip(groups, sides, strict=True):
        for index, command in enumerate(group):
            yield command, side[min(index, len(side) - 1)]


def _clusters(commands: Sequence[Command]) -> list[list[Command]]:
    """Group the commands. Another cluster begins where the sizes change, or where the ranks start again from 0."""
    groups: list[list[Command]] = []
    before = None
    for command in commands:
        options = options_of(command)
        sizes = [options.get(key) for key in ("dp-size", "tp-size", "pcp-size", "pp-size")]
        if sizes != before or options.get("dp-rank-start") == ["0"]:
            groups.append([])
        groups[-1].append(command)
        before = sizes
    return groups


def _named(command: Command, templates: Sequence[Block]) -> Block | None:
    """Return the template that the command names by its file, if the page gives that name to exactly one."""
    options = options_of(command)
    paths = options.get("template") or options.get("script") or ["\0"]  # No page has a NUL character.
    name = os.path.basename(paths[0])
    mentions = []
    for block in templates:
        line_above = block.lead.strip().rpartition("\n")[2]
        if name in line_above + block.script.text:
            mentions.append(block)
    if not mentions:
        mentions = [block for block in templates if name in block.lead[-600:]]
    return mentions[0] if len(mentions) == 1 else None
