"""This module gives the ledger the real runner's forward passes: what goes into the model, and what comes out."""

from typing import Any

import numpy as np
import torch

from ascendsim.guest.compat import adapters, batches
from ascendsim.guest.instrument.unsupported import note
from ascendsim.guest.instrument.upstream import probe
from ascendsim.guest.model import explanations, images, prompt_embeds
from ascendsim.guest.model.costs import PassCosts
from ascendsim.guest.model.ledger import Ledger
from ascendsim.guest.model.rows import Blocks, History, Indices, Row
from ascendsim.guest.npu import memory, rotary
from ascendsim.guest.npu.device import npu
from ascendsim.guest.runners import loras, steps
from ascendsim.guest.shims.distributed import followers, groups
from ascendsim.protocol import oracle


class Passes:
    """This class reads each pass's requests from the runner's own tensors."""

    def __init__(self, runner: Any, ledger: Ledger, costs: PassCosts) -> None:
        self._ledger, self._costs, self._reader = ledger, costs, batches.BatchReader(runner)
        self._runner = runner
        self._scheduled: Any = None
        self._local: Any = None
        self._tokens: dict[str, Indices] = {}
        self._positions: dict[Row, Indices] = {}
        self._must_rotate = False
        for module in runner.get_model().modules():
            table = probe(module, "cos_sin_cache")
            if isinstance(table, torch.Tensor) and memory.is_phantom(table):
                module.register_forward_pre_hook(lambda *_: npu.queue.launch(self._expect_rotation))

    def _expect_rotation(self) -> None:
        self._must_rotate = True

    def follow(self, scheduled: Any) -> None:
        """Learn the prompts of a step's new requests. The model does not see the part that is cached."""
        self._scheduled = scheduled
        self._ledger.forget(scheduled.finished_req_ids)
        for new in scheduled.scheduled_new_reqs:
            tokens = prompt_embeds.expanded(adapters.known_tokens(new), new)
            self._ledger.histories[new.req_id] = History(tokens, new)
            prompt_embeds.stamp(new, self._runner.model_config.dtype)

    def begin(self, tokens: Indices | None, positions: Indices) -> None:
        """Begin a pass. A later pipeline stage is given no tokens."""
        ledger, batch = self._ledger, self._reader.read(self._scheduled)
        rows, self._local = self._rows(batch), batch.local
        if tokens is None:
            self._tokens, spoilt = ledger.take_over()
        else:
            whole = tokens if batch.local is None else memory.values(batch.input_ids)
            self._tokens = {row.name: whole[row.first : row.first + row.length - row.done].copy() for row in rows}
            spoilt = set()
            if batch.local is not None:
                self._take_images_as_given(rows)
        rows = [row for row in rows if self._is_possible(row)]
        ledger.begin(rows)
        npu.rotated, self._positions, self._must_rotate = [], {}, False
        for row in rows:
            own = self._tokens[row.name]
            row.spoilt = row.name in spoilt
            if tokens is not None and (unexpected := row.history.first_unexpected(row.done, own)):
                position, right = unexpected
                what = f"the model is given token {own[position - row.done]} at position {position}, and not {right}"
                ledger.misread(row, explanations.wrong_input(row, what))
            row.history.put(row.done, own)
            if batch.local is None and not row.history.has_images:  # Images have positions in several dimensions.
                # Drafts that come with the end of a prompt are only padding.
                count = len(own) - row.drafts * (row.done < row.history.given)
                self._check_positions(row, positions[..., row.first : row.first + count])
        for row, flaw in loras.flaws(self._runner, rows) if batch.local is None else ():
            ledger.misread(row, explanations.wrong_input(row, flaw))
        steps.model_called("ordinary", *(() if tokens is None else (tokens, positions)))
        self._costs.begin()

    def _take_images_as_given(self, rows: list[Row]) -> None:
        """With PCP, the whole batch has only the placeholders of an image. No rank embeds all of its rows."""
        for row in rows:
            own = self._tokens[row.name]
            known = row.history.known(row.done, len(own))
            if (is_embedded := known >= images.FIRST_ID).any():
                note("With prefill context parallelism, the rows of images and embeddings were not checked.")
                np.copyto(own[: len(known)], known, where=is_embedded, casting="unsafe")

    def _is_possible(self, row: Row) -> bool:
        """Return whether the runner's tensors agree with the request. If not, the row's tokens are spoilt."""
        given, known = len(self._tokens.get(row.name, ())), len(row.history)
        if given == row.length - row.done and 0 <= row.done <= known:
            return True
        what = f"the model is given {given} tokens from position {row.done} on, for a request of {known} tokens"
        self._ledger.misread(row, explanations.wrong_input(row, what))
        return False

    def _check_positions(self, row: Row, positions: Indices) -> None:
        if (positions != np.arange(row.done, row.done + positions.shape[-1])).any():
            what = f"the model is given positions {positions.flat[0]}-{positions.flat[-1]}"
            self._ledger.misread(row, explanations.wrong_input(row, what))
        self._positions[row] = positions

    def _check_rotation(self, count: int) -> None:
        """Check that each position has reached the rotary embedding, unless this rank rotates only a part of them."""
        rotated, npu.rotated = list({id(each): each for each in npu.rotated or ()}.values()), None
        if any(each is rotary.UNKNOWN for each in rotated):
            return
        is_judged = max(map(len, rotated)) >= count if rotated else self._must_rotate
        if is_judged:
            seen = set(np.unique(np.concatenate(rotated)).tolist()) if rotated else set()
            for row, positions in self._positions.items():
                if missing := set(positions.ravel().tolist()) - seen:
                    what = f"position {min(missing)} never reaches the rotary embedding"
                    self._ledger.misread(row, explanations.wrong_input(row, what))

    def _rows(self, batch: batches.Batch) -> list[Row]:
        starts, lengths = (memory.values(each).tolist() for each in (batch.query_start_loc, batch.seq_lens))
        tables = [memory.values(group.block_table) for group in batch.groups]
        slots = [None if group.slot_mapping is None else memory.values(group.slot_mapping) for group in batch.groups]
        states = [layer.spec.name for layer in self._ledger.model_layers if layer.spec.checkpoint_alignment]
        checkpoints = dict(
            zip(*(memory.values(each).tolist() for each in batches.checkpoints(states) or ()), strict=True)
        )
        is_committed = any(layer.spec.is_committed for layer in self._ledger.model_layers)
        rows = []
        for index, name in enumerate(batch.names):
            first, end, length = starts[index], starts[index + 1], lengths[index]
            blocks = [
                Blocks(table[index].copy(), group.parts, None if own is None else own[first:end].astype(np.int64))
                for table, group, own in zip(tables, batch.groups, slots, strict=True)
            ]
            row = Row(name, self._ledger.histories[name], first, length - (end - first), length, blocks)
            row.drafts = min(int(batch.drafts[index]), end - first - 1)
            if batch.accepted and not is_committed:
                row.accepted = max(1, int(memory.values(batch.accepted[0])[batch.accepted[1][index]]))
            if checkpoints.get(index):
                row.checkpoint = row.done + checkpoints[index]
            rows += [row] if end > first else []
        return rows

    def end(self, count: int) -> oracle.Hashes:
        """End a pass of so many tokens, and return their hashes."""
        ledger, rows = self._ledger, self._ledger.rows
        self._check_rotation(count)
        for layer in ledger.model_layers:
            ledger.visit(layer)
        self._costs.end(count, [row.length - row.done for row in rows], [row.length for row in rows])
        if ledger.stages.index < ledger.stages.count - 1:
            ledger.hand_on(self._tokens)
        hashes = ledger.outputs(count) if self._local is None else self._local_outputs(count)
        followers.note_hashes(hashes if self._local is None else None)
        return hashes

    def with_followers_tokens(self, sampled: oracle.Hashes) -> oracle.Hashes:
        """Return the hashes that the runner has picked for the sampler. A follower's count as the right ones."""
        is_unknown = sampled == followers.UNKNOWN
        if not is_unknown.any():
            return sampled
        due = [
            row.history.outputs(slice(row.length - row.drafts - 1, row.length)) | np.uint64(row.spoilt)
            for row in self._ledger.rows
        ]
        return np.where(is_unknown, np.resize(np.concatenate(due), len(sampled)), sampled)

    def _local_outputs(self, count: int) -> oracle.Hashes:
        """Return the hashes of this rank's runs of tokens. Attention has mixed in the KV of the other ranks."""
        rows, local = {row.name: row for row in self._ledger.rows}, self._local
        others = groups.of(adapters.rank_group("pcp").cpu_group)
        spoilt = set().union(*others.exchange({name for name, row in rows.items() if row.spoilt}))
        for name in spoilt & rows.keys():
            rows[name].spoilt = True
        hashes = np.full(count, oracle.SPOILT)
        starts, positions = memory.values(local.query_start_loc), memory.values(local.positions)
        for name, start, end in zip(local.req_ids, starts, starts[1:], strict=False):
            history, own = rows[name].history, positions[start:end]
            is_wrong = (own >= len(history)) | (name in spoilt)
            hashes[start:end] = history.outputs(np.minimum(own, len(history) - 1)) | is_wrong.astype(np.uint64)
        return hashes

    def finish_drafts(self) -> None:
        """Visit the drafter's layers, if the drafter has not run through them in a way that we follow."""
        for layer in self._ledger.layers if self._ledger.rows else ():
            if layer.is_draft:
                self._ledger.visit(layer)


def own_share(hashes: oracle.Hashes, output: torch.Tensor) -> oracle.Hashes:
    """Return the hashes for a model's output. With sequence parallelism, each rank has one part of the tokens."""
    ranks = adapters.rank_group("tp")
    if len(output) == len(hashes):
        return hashes
    start = len(output) * ranks.rank_in_group if len(output) < len(hashes) else 0
    return np.concatenate((hashes, np.full(start + len(output), oracle.SPOILT)))[start : start + len(output)]
