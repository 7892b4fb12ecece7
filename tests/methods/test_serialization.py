"""Round trips of nested dataclasses through `save_state` and `load_state`."""

from dataclasses import dataclass, field

from adx.methods.serialization import load_state, save_state
from adx.methods.weights import load_weights


@dataclass
class Leaf:
    names: list[str]
    sample_count: int = field(metadata={"key": "samples"})


@dataclass
class Tree:
    leaves: tuple[Leaf, ...] = field(metadata={"key": "parts"})
    scale: float | None


STATE = Tree((Leaf(["a", "b"], 3), Leaf([], 4)), None)


def test_loaded_state_equals_the_saved_state(tmp_path):
    save_state(tmp_path, STATE)
    assert load_state(tmp_path, Tree) == STATE


def test_field_is_stored_under_its_explicit_key(tmp_path):
    save_state(tmp_path, STATE)
    expected = {f"state.parts.{index}.{key}" for index in (0, 1) for key in ("names", "samples")}
    assert set(load_weights(tmp_path)) == expected
