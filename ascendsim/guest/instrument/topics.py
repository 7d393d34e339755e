"""An exception's topic says which part of a server it is about. It follows from the exception's type and frames."""

import ast
import linecache
from collections.abc import Sequence
from types import TracebackType

from ascendsim.events import Topic
from ascendsim.guest.instrument import locations

_BY_CONFIG: dict[str, Topic] = {"ParallelConfig": "parallel-config", "ModelConfig": "model-config"}
_MAKING_WEIGHTS = ("get_quant_method", "create_weights", "process_weights_after_loading")
_READING_A_TOKENIZER = ("transformers.tokenization_", "transformers.processing_utils")
_FILE_TESTS = {"exists", "isfile", "isdir", "is_file", "is_dir"}
_DIMENSIONS = ("heads", "experts", "layers", "hf_config", "hf_text_config")


def topic_of(error: BaseException, entries: Sequence[TracebackType]) -> Topic | None:
    guard = _guard_names(entries[-1]) if entries else set()
    if isinstance(error, FileNotFoundError | NotADirectoryError) or guard & _FILE_TESTS:
        return "missing-file"
    modules = [entry.tb_frame.f_globals.get("__name__", "") for entry in entries]
    if guard & {"skip_tokenizer_init", "tokenizer"} or any(each.startswith(_READING_A_TOKENIZER) for each in modules):
        return "tokenizer"
    # A drafter learns from its checkpoint which of the model's parts it has copies of.
    if guard & {"dummy", "DummyModelLoader"} or any(name.startswith("has_own_") for name in guard):
        return "weight-loader"
    if isinstance(error, AssertionError) and modules and modules[-1].startswith("vllm.v1.executor."):
        return "parallel-config"  # An executor knows its ranks and nodes, and nothing of the model.
    if topic := next(filter(None, map(_topic_of_frame, reversed(entries))), None):
        return topic
    return "model-config" if any(name.endswith(_DIMENSIONS) for name in guard) else None


def _topic_of_frame(entry: TracebackType) -> Topic | None:
    code, kind = entry.tb_frame.f_code, type(entry.tb_frame.f_locals.get("self"))
    folders = (locations.target_location(code.co_filename, 0) or "").split("/")
    if code.co_name.endswith("check_enough_kv_cache_memory"):
        return "kv-cache-memory"
    if constructs_connector(entry) or kind.__name__.endswith("TransferConfig"):
        return "connector"
    if code.co_name in _MAKING_WEIGHTS or "quantization" in folders or "quantization" in code.co_name:
        return "weights"
    if code.co_name == "__init__" and any(base.__module__ == "torch.nn.modules.module" for base in kind.__mro__):
        return "model-config"
    return _BY_CONFIG.get(kind.__name__)


def constructs_connector(entry: TracebackType) -> bool:
    frame = entry.tb_frame
    bases = type(frame.f_locals.get("self")).__mro__ if frame.f_code.co_name == "__init__" else ()
    return frame.f_code.co_name == "create_connector" or any("ConnectorBase" in base.__name__ for base in bases)


def _guard_names(entry: TracebackType) -> set[str]:
    """Return the names and strings in the condition that has led straight to a `raise`, or in a failed `assert`."""
    try:
        tree = ast.parse("".join(linecache.getlines(entry.tb_frame.f_code.co_filename)))
    except SyntaxError:
        return set()
    names: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.If | ast.Assert) and any(_is_at(each, entry.tb_lineno) for each in _raises_of(node)):
            names.update(filter(None, map(_name_of, ast.walk(node.test))))
    return names


def _raises_of(node: ast.If | ast.Assert) -> list[ast.stmt]:
    if isinstance(node, ast.Assert):
        return [node]
    return [each for each in node.body if isinstance(each, ast.Raise)]


def _is_at(statement: ast.stmt, line: int) -> bool:
    return statement.lineno <= line <= (statement.end_lineno or 0)


def _name_of(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=name) | ast.Attribute(attr=name) | ast.Constant(value=str(name)):
            return name
    return None
