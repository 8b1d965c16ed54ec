"""Other libraries' attention, each set up as its users would for speed. All are optional."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .measure import Window, visible_keys

Array = NDArray[Any]


class Problem(NamedTuple):
    """Arrays in "bhsd" layout, with options as `attention` takes them. Every row sees a key."""

    q: Array
    k: Array
    v: Array
    causal: bool = False
    window: Window | None = None
    mask: Array | None = None
    bias: Array | None = None


@dataclass(frozen=True)
class Peer:
    name: str  # the library, and the precision it computes in
    run: Callable[[], Any]  # what to time: conversions and compilation are behind it
    # Runs it, and gives each problem's output in NumPy; or, from a `dout`, dq, dk and dv.
    outputs: Callable[..., list[Array]]


def cpu_peers(problems: Sequence[Problem], threads: int | None = None) -> list[Peer]:
    """The installed peers for this dtype, each solving `problems` one after another.

    Few CPUs compute in float16, so float32 peers count for it too. `threads` is for those whose
    count is not the process's.
    """
    dtype = problems[0].q.dtype.name
    precision = "float32" if dtype == "float16" else dtype
    makers: list[tuple[Callable[[Sequence[Problem], str], Peer], str, tuple[str, ...]]] = []
    if precision != "bfloat16":
        makers.append((numpy_peer, precision, ()))
    makers += [(torch_peer, name, ("torch",)) for name in dict.fromkeys((precision, dtype))]
    if precision == "float32":
        makers.append(
            (partial(_onnxruntime_peer, threads=threads), precision, ("onnxruntime", "onnx"))
        )
    if precision != "float64":
        makers.append((partial(_openvino_peer, threads=threads), precision, ("openvino",)))
    return [make(problems, name) for make, name, needs in makers if all(map(find_spec, needs))]


def numpy_peer(problems: Sequence[Problem], precision: str = "float32") -> Peer:
    def attend(q: Array, k: Array, v: Array, bias: Array | None) -> Array:
        scores = (q * q.shape[-1] ** -0.5) @ k.swapaxes(-1, -2)
        if bias is not None:
            scores += bias
        scores -= scores.max(axis=-1, keepdims=True)
        np.exp(scores, out=scores)
        out: Array = scores @ v
        out /= scores.sum(axis=-1, keepdims=True)
        return out

    inputs = [(*_ungrouped(p, precision), _bias(p, native_causal=False)) for p in problems]
    return _peer(f"numpy {precision}", problems, attend, inputs, np.asarray)


def torch_peer(
    problems: Sequence[Problem], precision: str, device: str = "cpu", dropout: float = 0.0
) -> Peer:
    """On a GPU the arrays stay there, and `run` does not wait."""
    inputs = [_torch_arguments(p, precision, device, dropout) for p in problems]
    return _peer(f"torch {precision}", problems, _torch_attention(problems[0]), inputs, _from_torch)


def torch_backward_peer(
    problem: Problem, dout: Array, precision: str, device: str = "cpu", dropout: float = 0.0
) -> Peer:
    """The backward pass alone, after one forward pass."""
    grad = import_module("torch").autograd.grad
    arguments = _torch_arguments(problem, precision, device, dropout)
    leaves = [x.requires_grad_() for x in arguments[:3]]
    backward = partial(grad, _torch_attention(problem)(*arguments), leaves, retain_graph=True)

    def gradients(dout: Array) -> list[Array]:
        return [_from_torch(x) for x in backward(_to_torch(dout, precision, device))]

    run = partial(backward, _to_torch(dout, precision, device))
    return Peer(f"torch {precision}", run, gradients)


def _torch_attention(p: Problem) -> Callable[..., Any]:
    sdpa: Callable[..., Any] = import_module("torch").nn.functional.scaled_dot_product_attention
    return sdpa if p.q.shape[1] == p.k.shape[1] else partial(sdpa, enable_gqa=True)


def _torch_arguments(p: Problem, precision: str, device: str, dropout: float) -> tuple[Any, ...]:
    tensors = (x if x is None else _to_torch(x, precision, device) for x in (*p[:3], _bias(p)))
    return *tensors, dropout, _is_plain_causal(p)


def _to_torch(x: Array, precision: str, device: str) -> Any:
    torch = import_module("torch")
    wide = np.array(x, np.float64 if precision == "float64" else np.float32)
    return torch.from_numpy(wide).to(device, getattr(torch, precision))


def _from_torch(x: Any) -> Array:
    array: Array = x.cpu().double().numpy()
    return array


def _onnxruntime_peer(problems: Sequence[Problem], precision: str, threads: int | None) -> Peer:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # A benchmark must not report home.
    onnx, runtime = import_module("onnx"), import_module("onnxruntime")
    feeds = []
    for problem in problems:
        q, k, v = _ungrouped(problem, precision)
        heads, bias = q.shape[1], _bias(problem)
        feed = {"q": q.swapaxes(1, 2).reshape(len(q), q.shape[2], -1).copy(), "k": k, "v": v}
        feeds.append(feed if bias is None else feed | {"bias": bias})

    def declared(name: str) -> Any:
        return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None)

    node = onnx.helper.make_node(
        "MultiHeadAttention",
        ["q", "k", "v", *(["", "", "bias"] if "bias" in feeds[0] else [])],
        ["out"],
        domain="com.microsoft",
        num_heads=heads,
        unidirectional=int(_is_plain_causal(problems[0])),
    )
    graph = onnx.helper.make_graph([node], "mha", list(map(declared, feeds[0])), [declared("out")])
    opsets = [onnx.helper.make_opsetid("", 17), onnx.helper.make_opsetid("com.microsoft", 1)]
    model = onnx.helper.make_model(graph, opset_imports=opsets, ir_version=8)
    settings = runtime.SessionOptions()
    settings.intra_op_num_threads = threads or 0
    session = runtime.InferenceSession(
        model.SerializeToString(), settings, providers=["CPUExecutionProvider"]
    )

    def by_head(result: list[Array]) -> Array:
        return result[0].reshape(*result[0].shape[:2], heads, -1).swapaxes(1, 2)

    inputs = [(None, feed) for feed in feeds]
    return _peer(f"onnxruntime {precision}", problems, session.run, inputs, by_head)


def _openvino_peer(problems: Sequence[Problem], precision: str, threads: int | None) -> Peer:
    """float32 arrays go in and out, and the precision is a hint."""
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # Importing it would otherwise send an event.
    openvino, ops = import_module("openvino"), import_module("openvino.opset13")
    feeds = [[x for x in (*_ungrouped(p, "float32"), _bias(p)) if x is not None] for p in problems]
    parameters = []
    for arrays in zip(*feeds, strict=True):
        axes = zip(*(x.shape for x in arrays), strict=True)
        shape = [sizes[0] if len(set(sizes)) == 1 else -1 for sizes in axes]
        parameters.append(ops.parameter(shape, np.float32))
    node = ops.scaled_dot_product_attention(*parameters, causal=_is_plain_causal(problems[0]))
    hint = {"INFERENCE_PRECISION_HINT": {"float32": "f32", "bfloat16": "bf16"}[precision]}
    hint["INFERENCE_NUM_THREADS"] = str(threads or 0)
    model = openvino.Core().compile_model(openvino.Model([node], parameters), "CPU", hint)

    def request_for(feed: list[Array]) -> tuple[Any, list[Array]]:
        request = model.create_infer_request()
        for index, array in enumerate(feed):
            request.set_input_tensor(index, openvino.Tensor(array, shared_memory=True))
        return request, feed  # The request borrows the arrays.

    def attend(request: Any, _feed: list[Array]) -> Any:
        return request.infer(share_outputs=True)

    inputs = [request_for(feed) for feed in feeds]
    return _peer(f"openvino {precision}", problems, attend, inputs, lambda x: x[0].copy())


def _peer(
    name: str,
    problems: Sequence[Problem],
    attend: Callable[..., Any],
    inputs: Sequence[tuple[Any, ...]],
    to_numpy: Callable[[Any], Array],
) -> Peer:
    def outputs() -> list[Array]:
        pairs = zip(problems, inputs, strict=True)
        return [to_numpy(attend(*x)).reshape(*p.q.shape[:3], -1) for p, x in pairs]

    if len(inputs) == 1:
        only = inputs[0]
        return Peer(name, lambda: attend(*only), outputs)
    return Peer(name, lambda: [attend(*x) for x in inputs], outputs)


def _is_plain_causal(p: Problem) -> bool:
    """Peers disagree about the diagonal unless the scores are square."""
    return p.causal and not _needs_array(p) and p.q.shape[2] == p.k.shape[2]


def _needs_array(p: Problem) -> bool:
    return any(x is not None for x in (p.window, p.mask, p.bias))


def _alters_scores(p: Problem) -> bool:
    return (p.causal and p.q.shape[2] > 1) or _needs_array(p)


def _bias(p: Problem, native_causal: bool = True) -> Array | None:
    """The bias and everything that hides keys, as one 4-D float32 array."""
    if not _alters_scores(p) or (native_causal and _is_plain_causal(p)):
        return None
    begin, end = visible_keys(p.q.shape[2], p.k.shape[2], p.causal, p.window)
    j = np.arange(p.k.shape[2])
    visible = ((begin[:, None] <= j) & (j < end[:, None]))[None, None]
    if p.mask is not None:
        visible = visible & (p.mask > 0)
    bias = np.float32(0) if p.bias is None else p.bias.astype(np.float32)
    return np.where(visible, bias, np.float32(-np.inf))


def _ungrouped(p: Problem, dtype: str) -> tuple[Array, Array, Array]:
    """Equal head counts: a group's queries become rows if they all see the same keys."""
    q, k, v = (np.array(x, dtype, order="C") for x in p[:3])
    if not _alters_scores(p) and not p.causal:
        return q.reshape(*k.shape[:2], -1, q.shape[3]), k, v
    group = q.shape[1] // k.shape[1]
    return q, k.repeat(group, axis=1), v.repeat(group, axis=1)
