"""The planner's inner loop: the Bellman backup of the expected loss, sixteen budgets at a time.

numba vectorises a loop only through memory, and only when it is long. Most windows are short, and the sums over
outcomes belong in registers, so the few vector operations needed are given here; LLVM maps them to any processor.
They share this file with the kernel because numba's cache watches that file alone.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from tailwise.arrays import Floats, Ints
from tailwise.compiled import kernel
from tailwise.tabular.planning.loss import Loss
from tailwise.tabular.planning.windows import Rows, Stage
from tailwise.tabular.policy import Actions

LANES = 16
# Budgets finished for all states before the next ones are begun, so that what they read stays in cache.
_BLOCK = 16 * LANES
# Losses this close, relatively, differ by rounding alone and count as tied.
_TIE = 1e-12

_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _Lanes(types.Type):  # type: ignore[misc]
    """numba's type for a vector of `LANES` doubles."""


_lanes = _Lanes("tailwise_lanes")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _operation(result: Any, emit: Callable[..., Any]) -> Any:
    """A numba function that `emit(builder, *operands)` writes. Arrays become their data, and floats fill all lanes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = []
        for kind, value in zip(signature.args[0], cgutils.unpack_tuple(builder, arguments[0]), strict=True):
            if isinstance(kind, types.Array):
                value = context.make_array(kind)(context, builder, value).data
            elif isinstance(kind, types.Float):
                single = builder.insert_element(_VECTOR(ir.Undefined), value, ir.IntType(32)(0))
                value = builder.shuffle_vector(single, single, ir.VectorType(ir.IntType(32), LANES)(None))
            operands.append(value)
        emitted = emit(builder, *operands)
        return context.get_dummy_value() if result is types.none else emitted

    return intrinsic(lambda _, *operands: (result(types.StarArgTuple.from_types(operands)), generate))


def _address(builder: Any, data: Any, at: Any) -> Any:
    return builder.bitcast(builder.gep(data, [at]), _VECTOR.as_pointer())


def _emit_prefetch(builder: Any, data: Any, at: Any) -> None:
    """Ask for the two cache lines of a vector, for reading soon. This is only a hint, so any address is safe."""
    word, pointer = ir.IntType(32), ir.IntType(8).as_pointer()
    signature = ir.FunctionType(ir.VoidType(), [pointer, word, word, word])
    prefetch = builder.module.declare_intrinsic("llvm.prefetch", [pointer], signature)
    for line in range(0, LANES, 8):
        address = builder.bitcast(builder.gep(data, [builder.add(at, at.type(line))]), pointer)
        builder.call(prefetch, [address, word(0), word(3), word(1)])


_prefetch = _operation(types.none, _emit_prefetch)
_filled = _operation(_lanes, lambda _, value: value)
_load = _operation(_lanes, lambda b, data, at: b.load(_address(b, data, at), align=8, typ=_VECTOR))
_store = _operation(types.none, lambda b, data, at, value: b.store(value, _address(b, data, at), align=8))
_times_plus = _operation(_lanes, lambda b, x, y, z: b.fadd(b.fmul(x, y, flags=["contract"]), z, flags=["contract"]))
_if_less = _operation(_lanes, lambda b, x, y, then, otherwise: b.select(b.fcmp_ordered("<", x, y), then, otherwise))


def lay_out(width: Ints, loss: Loss) -> tuple[Ints, Floats]:
    """Where each window goes in the table of actions and in its step's values, (2, H + 1, S + 1); and those values.

    The ended episode comes first in the values, and like every state at step H, has the `loss` itself.
    """
    offsets, longest = _offsets(width, loss.reach)
    # NumPy, unlike numba, asks for huge pages, which scattered reads need.
    values = np.empty((2, 2, longest))
    values[:, :, : 2 * LANES + loss.reach] = 0
    values[:, 0, LANES : LANES + loss.reach] = loss.values[:-1]
    values[:, 0, LANES + loss.reach : 2 * LANES + loss.reach] = loss.values[-1] + loss.slope * np.arange(LANES)
    return offsets, values


@kernel
def _offsets(width: Ints, reach: int) -> tuple[Ints, int]:
    steps, ended = width.shape[0], width.shape[1] - 1
    offsets, stored, longest = np.full((2, steps, ended + 1), LANES), 0, 2 * LANES + reach
    for h in range(steps - 1):
        used = 2 * LANES + reach
        for state in range(ended):
            offsets[0, h, state], offsets[1, h, state] = stored, used + LANES
            stored += width[h, state]
            used += width[h, state] + 2 * LANES
        longest = max(longest, used)
    return offsets, longest


@kernel
def loss_steps(
    first_state: int,
    end_state: int,
    stage: Stage,
    rows: Rows,
    units: Floats,
    line: tuple[float, float, float],
    mean: Floats,
    windows: Ints,
    offsets: Ints,
    values: Floats,
    choices: Actions,
) -> None:
    """Going backward, find the least expected loss for each budget b in the windows.

    `values[h % 2]` holds step h in two rows. The second is the *gain*: the policy's mean return less the greatest
    possible, which breaks ties. The first is the expected loss, less `mean_weight` times the gain. Below a window
    both are 0; above it they are `intercept` + `slope` · (b − mean) and 0. A window is stored between two vectors of
    those closed forms, so that any read is one load at a clamped position. `offsets`, from `lay_out`, says where.
    """
    state_offsets, pair_action, pair_offsets, successor, probability = rows
    (first_step, end_step), (slope, intercept, mean_weight) = stage, line
    count, one = mean.shape[1] - 1, np.uint64(1)
    first, width = windows[0], windows[1]
    ramp, picked = np.arange(LANES) * 1.0, np.empty(_BLOCK)
    most = 1
    layered = len(state_offsets) > count + 1
    for at in range(first_step * count, end_step * count) if layered else range(count):
        most = max(most, pair_offsets[state_offsets[at + 1]] - pair_offsets[state_offsets[at]])
    # For each outcome of the state at hand: where its successor's window is, how wide, and where the block enters it.
    place, room, entry = np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most, np.int64)
    pair_gain = np.empty(most)
    for h in range(end_step - 1, first_step - 1, -1):
        row, then = np.uint64(h * count if layered else 0), np.uint64(h + 1)
        losses, gains = values[h % 2, 0], values[h % 2, 1]
        later_losses, later_gains = values[1 - h % 2, 0], values[1 - h % 2, 1]
        widest = 0
        for state in range(np.uint64(first_state), np.uint64(end_state)):
            widest = max(widest, width[h, state])
        for skipped in range(0, widest, _BLOCK):
            for state in range(np.uint64(first_state), np.uint64(end_state)):
                size = min(_BLOCK, width[h, state] - skipped)
                if size <= 0:
                    continue
                pairs = range(np.uint64(state_offsets[row + state]), np.uint64(state_offsets[row + state + one]))
                base = np.uint64(pair_offsets[pairs.start])
                for pair in pairs:
                    total = -mean[h, state]
                    for o in range(np.uint64(pair_offsets[pair]), np.uint64(pair_offsets[pair + one])):
                        target = np.uint64(successor[o])
                        total += probability[o] * (units[o] + mean[then, target])
                        place[o - base], room[o - base] = offsets[1, then, target], width[then, target]
                        entry[o - base] = first[h, state] + skipped - np.int64(units[o]) - first[then, target]
                        # With many states, waiting for successors' windows takes longer than the arithmetic.
                        at = place[o - base] + max(min(entry[o - base], room[o - base]), -LANES)
                        _prefetch(later_losses, at)
                        _prefetch(later_gains, at)
                    pair_gain[pair - pairs.start] = total
                for lane in range(0, size, LANES):
                    best, best_gain, best_action = _filled(np.inf), _filled(-np.inf), _filled(0.0)
                    for pair in pairs:
                        own_gain = pair_gain[pair - pairs.start]
                        loss, gain, beyond = _filled(-mean_weight * own_gain), _filled(own_gain), 0.0
                        for o in range(np.uint64(pair_offsets[pair]), np.uint64(pair_offsets[pair + one])):
                            into = entry[o - base] + lane
                            inside = min(into, room[o - base])
                            at = place[o - base] + max(inside, -LANES)
                            loss = _times_plus(probability[o], _load(later_losses, at), loss)
                            gain = _times_plus(probability[o], _load(later_gains, at), gain)
                            _prefetch(later_losses, at + 3 * LANES // 2)
                            _prefetch(later_gains, at + 3 * LANES // 2)
                            beyond += probability[o] * (into - inside)
                        loss = _times_plus(slope, beyond, loss)
                        tied, clear = _times_plus(best, 1 + _TIE, 1e-300), _times_plus(best, 1 - _TIE, 0.0)
                        to_beat = _if_less(best_gain, gain, tied, clear)
                        best_action = _if_less(loss, to_beat, float(pair_action[pair]), best_action)
                        best_gain = _if_less(loss, to_beat, gain, best_gain)
                        best = _if_less(loss, to_beat, loss, best)
                    _store(losses, offsets[1, h, state] + skipped + lane, best)
                    _store(gains, offsets[1, h, state] + skipped + lane, best_gain)
                    _store(picked, lane, best_action)
                stored = np.uint64(offsets[0, h, state] + skipped)
                for j in range(np.uint64(size)):
                    choices[stored + j] = picked[j]
        for state in range(np.uint64(first_state), np.uint64(end_state)):
            at, end = offsets[1, h, state], offsets[1, h, state] + width[h, state]
            short = _times_plus(1.0, first[h, state] + width[h, state] - mean[h, state], _load(ramp, 0))
            _store(losses, at - LANES, 0.0)
            _store(gains, at - LANES, 0.0)
            _store(losses, end, _times_plus(slope, short, intercept))
            _store(gains, end, 0.0)
