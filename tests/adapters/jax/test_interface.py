"""`fmha_native.jax.attention`: every option arrives, under `jit`, `grad` and `vmap`."""

import inspect
import os
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
from support.attention.cases import arguments

import fmha_native as fm

jax = pytest.importorskip("jax")

import jax.numpy as jnp  # noqa: E402

from fmha_native.jax import attention  # noqa: E402

from ..option_cases import BASE, CASES, WITH_GRADIENTS  # noqa: E402
from .helpers import arrays, assert_close, with_gradients  # noqa: E402


def split(call):
    """The arrays to trace, and the rest. Without x64, JAX would cut a seed's array short."""
    traced = {x: y for x, y in call.items() if isinstance(y, np.ndarray) and x != "seed"}
    return jax.tree.map(jnp.asarray, traced), {x: call[x] for x in call.keys() - traced.keys()}


def has_gradients(name, device):
    is_declined = device == "cuda" and (CASES[name].wide_out or CASES[name].batch_invariant)
    return name in WITH_GRADIENTS and not is_declined


def small():
    return arrays((2, 4, 9, 16), (2, 2, 11, 16), (2, 2, 11, 8))


def test_it_has_the_same_options_and_defaults():
    ours, theirs = (inspect.signature(f).parameters for f in (attention, fm.attention))
    assert {x: p.default for x, p in ours.items()} == {"deterministic": True} | {
        x: p.default for x, p in theirs.items() if x not in ("out", "stream", "device")
    }


@pytest.mark.parametrize("name", CASES)
def test_the_same_bits_as_the_plain_function(name):
    traced, fixed = split(arguments(CASES[name]))
    for options in fixed, fixed | {"return_lse": False}:
        actual = jax.jit(partial(attention, **options))(**traced)
        assert_close(actual, fm.attention(**traced, **options), 0)


@pytest.mark.parametrize("name", WITH_GRADIENTS)
def test_gradients_through_both_results(device, name):
    if not has_gradients(name, device):
        pytest.skip("NVIDIA's backward pass declines it")
    traced, fixed = split(arguments(CASES[name]))
    leaves = {x: traced[x] for x in fm.Gradients._fields if x in traced}
    run = with_gradients(lambda leaves: attention(**traced | leaves, **fixed))
    (out, lse), (actual,) = jax.jit(run)(leaves)
    dout, dlse = (arrays(x.shape, dtype=x.dtype)[0] for x in (out, lse))
    del fixed["return_lse"]
    expected = fm.attention_backward(
        dout, **traced, **fixed, out=out, lse=lse, dlse=dlse, wrt=list(leaves)
    )
    assert_close(actual, {x: getattr(expected, x) for x in leaves}, 0)


def test_only_what_is_differentiated_is_computed():
    q, k, v = small()
    text = jax.jit(jax.grad(lambda k: attention(q, k, v).sum())).lower(k).as_text()
    assert 'operands = "dout k lse out q v dk"' in text


@pytest.mark.parametrize("layout", ["bhsd", "bshd"])
@pytest.mark.parametrize("rank", [2, 3])
def test_fewer_axes(rank, layout):
    q, k, v = arrays(*[(5, 5, 8)[-rank:]] * 3)
    k, v = ((x * 30).astype(jnp.int8) for x in (k, v))
    scales = jnp.abs(arrays((5, 1))[0]) / 30
    options = {"layout": layout, "causal": True, "return_lse": True, "k_scale": scales}
    assert_close(attention(q, k, v, **options), fm.attention(q, k, v, **options), 0)


@pytest.mark.parametrize("mapped", ["all", "q", "the others"])
@pytest.mark.parametrize("name", CASES)
def test_vmap_equals_a_loop(device, name, mapped):
    traced, fixed = split(arguments(CASES[name]))
    names = {"all": list(traced), "q": ["q"], "the others": list(traced.keys() - {"q"})}[mapped]

    def run(sample):
        given = traced | sample
        leaves = {x: given[x] for x in fm.Gradients._fields if x in given}

        def call(leaves):
            return attention(**given | leaves, **fixed)

        return (with_gradients(call) if has_gradients(name, device) else call)(leaves)

    def other(name, x):
        return x if name.startswith(("seqstart", "page")) or "lens" in name else x[..., ::-1]

    samples = [{x: traced[x] for x in names}, {x: other(x, traced[x]) for x in names}]
    samples.append(samples[1])
    if "q_eff_lens" in names and name != "packed":
        samples[2] = samples[1] | {"q_eff_lens": traced["q_eff_lens"] - 2}

    def stacked(items):
        return jax.tree.map(lambda *x: jnp.stack(x), *items)

    expected = stacked(list(map(jax.jit(run), samples)))
    tolerance = 2e-5 if CASES[name].dtype == "float32" else 0.02
    assert_close(jax.jit(jax.vmap(run))(stacked(samples)), expected, tolerance)


@pytest.mark.parametrize("bias_shape", [(3, 2, 7, 7), (7, 7)])
def test_nested_vmaps_make_one_call_for_each_pass(bias_shape):
    q, k, v, bias = arrays(*[(3, 2, 7, 8)] * 3, bias_shape)
    axes = 0, 0, 0, 0 if bias.ndim > 2 else None

    def call(q, k, v, bias):
        return attention(q, k, v, bias=bias, causal=True)

    nested = jax.jit(with_gradients(jax.vmap(jax.vmap(call, axes), axes)))
    assert_close(nested(q, k, v, bias), with_gradients(call)(q, k, v, bias))
    text = nested.lower(q, k, v, bias).as_text()
    assert (text.count("custom_call @fmha_native"), "while" in text) == (2, False)


def test_a_scan_of_checkpointed_layers_with_dropout():
    q, k, v = small()

    def layer(q, key):
        return q + jnp.tile(attention(q, k, v, dropout=0.3, seed=key), 2), None

    keys = jax.random.split(jax.random.key(0), 2)
    scanned = with_gradients(lambda q: jax.lax.scan(jax.checkpoint(layer), q, keys)[0])
    assert_close(scanned(q), with_gradients(lambda q: layer(layer(q, keys[0])[0], keys[1])[0])(q))


def test_forms_of_seed():
    q, k, v = small()
    drop = partial(attention, q, k, v, dropout=0.5)
    for seed in -5, (7, -1), (3, 2**31 - 1):
        expected = fm.attention(q, k, v, dropout=0.5, seed=seed)
        for form in seed, jnp.asarray(seed):
            assert_close(jax.jit(lambda x: drop(seed=x))(form), expected, 0)
    assert_close(drop(seed=jax.random.key(1)), drop(seed=jax.random.PRNGKey(1)), 0)
    assert not np.allclose(drop(seed=jax.random.key(1)), drop(seed=jax.random.key(2)))


def test_a_traced_offset_and_lists_and_wide_numpy_ranges():
    q, k, v = small()
    options = {"kv_eff_lens": [11, 4], "alibi_slopes": [1, 0, 2, 1], "causal": True}
    options["key_ranges"] = np.array([[2 - 2**32, 2**32 + 1]])
    actual = jax.jit(lambda at: attention(q, k, v, q_offset=at, **options))(3)
    assert_close(actual, fm.attention(q, k, v, q_offset=3, **options))


def test_empty_arrays():
    for rows, keys in (0, 3), (3, 0):
        q, k = arrays((1, 2, rows, 8), (1, 2, keys, 8))
        out, gradients = with_gradients(attention)(q, k, k)
        assert_close((out, gradients), (q * 0, (q * 0, k * 0, k * 0)), 0)


def test_a_named_kernel_runs_or_raises():
    q, k, v = small()
    name = fm.explain(q, k, v).kernel
    assert_close(attention(q, k, v, kernel=name), attention(q, k, v), 0)
    other = next(x for x in fm.kernels() if x.op == "matmul")
    with pytest.raises(Exception, match=f"(?s)fmha_native: .*{other}"):
        attention(q, k, v, kernel=other).block_until_ready()


@pytest.mark.parametrize(
    ("options", "error", "text"),
    [
        ({"window": 3}, TypeError, "expected .left, right."),
        ({"mask": np.ones((5, 5), bool)}, ValueError, "does not broadcast"),
        ({"mask": "causal"}, TypeError, "mask is 'causal'; expected an array"),
        ({"kv_eff_lens": [1.5, 2]}, TypeError, "kv_eff_lens is float32"),
        ({"dropout": 0.1}, ValueError, "dropout needs a seed"),
        ({"dropout": 0.1, "seed": 0.5}, TypeError, "seed holds 0.5"),
        ({"dropout": 0.1, "seed": 2**64}, ValueError, "fit in 64 bits"),
        ({"kernel": "no_such"}, ValueError, "no_such"),
        ({"deterministic": "no"}, TypeError, "deterministic is 'no'"),
    ],
)
def test_mistakes_are_named_while_tracing(options, error, text):
    with pytest.raises(error, match=text):
        jax.eval_shape(partial(attention, **options), *small())


def test_lengths_on_the_host_are_checked_when_the_call_runs(device):
    if device != "cpu":
        pytest.skip("the host does not read a GPU's lengths")
    with pytest.raises(Exception, match=r"kv_eff_lens\[1\] is 12; expected 0 to 11"):
        jax.jit(attention)(*small(), kv_eff_lens=jnp.array([3, 12])).block_until_ready()


def test_derivatives_that_are_not_served():
    q, k, v = small()
    with pytest.raises(TypeError, match=r"scale is traced.*multiply q by it"):
        jax.grad(lambda x: attention(q, k, v, scale=x).sum())(0.5)
    with pytest.raises(NotImplementedError, match="alibi_slopes is being differentiated"):
        jax.grad(lambda x: attention(q, k, v, alibi_slopes=x).sum())(jnp.ones(4))
    with pytest.raises(NotImplementedError, match="no second derivatives"):
        jax.grad(lambda q: jax.grad(lambda q: attention(q, k, v).sum())(q).sum())(q)
    with pytest.raises(TypeError, match="forward-mode"):
        jax.jvp(attention, (q, k, v), (q, k, v))
    for case, text in (BASE.but(page_size=4), "page_table has no"), (CASES["int8"], "8-bit"):
        call = arguments(case.but(lse=False))
        with pytest.raises((TypeError, ValueError), match=text):
            jax.eval_shape(
                jax.grad(lambda q, call=call: attention(**call | {"q": q}).sum()), call["q"]
            )


@pytest.mark.parametrize("transform", [jax.jit, jax.grad, jax.vmap])
@pytest.mark.parametrize("name", ["q", "bias", "scale", "q_offset"])
def test_the_plain_function_points_here_for_a_traced_array(transform, name):
    call = dict(zip("qkv", (np.ones((2, 4, 8), np.float32),) * 3, strict=True))
    value = call["q"] if name == "q" else np.float32(1)
    value = value[None] if transform is jax.vmap else value
    with pytest.raises(TypeError, match=f"{name} cannot be used.*use fmha_native.jax"):
        transform(lambda x: fm.attention(**call | {name: x}))(value)


def test_an_option_of_a_later_release_is_refused():
    q = arrays((2, 4, 8))[0]
    call = jax.ffi.ffi_call("fmha_native", jax.ShapeDtypeStruct(q.shape, q.dtype))
    names = {"operation": "attention", "operands": "q k v out"}
    assert_close(call(q, q, q, **names), attention(q, q, q), 0)
    with pytest.raises(Exception, match="no option novel"):
        call(q, q, q, **names, novel=np.int64(1)).block_until_ready()


def test_float64_and_shards_on_four_devices(device):
    if device != "cpu":
        pytest.skip("the devices are made of the CPU")
    program = """if True:
    import jax, numpy as np, fmha_native as fm
    from fmha_native.jax import attention
    from jax.sharding import AxisType, NamedSharding, PartitionSpec
    q = np.random.default_rng(0).standard_normal((2, 4, 9, 8))
    bias = q[0, 0] @ q[0, 1].T
    out, lse = fm.attention(q, q, q, bias=bias, return_lse=True)
    wrt = "q", "k", "v", "bias"
    found = fm.attention_backward(np.ones_like(q), q, q, q, out, lse, bias=bias, wrt=wrt)
    mesh, explicit = (
        jax.make_mesh((2, 2), ("batch", "head"), (x, x)) for x in (AxisType.Auto, AxisType.Explicit)
    )
    spec = PartitionSpec("batch", "head")
    whole = lambda x, bias: attention(x, x, x, bias=bias)
    shards = jax.shard_map(whole, mesh=mesh, in_specs=(spec, PartitionSpec()), out_specs=spec)
    mapped = jax.vmap(whole, (0, None))
    for run, on in (whole, mesh), (shards, mesh), (whole, explicit), (mapped, explicit):
        with jax.set_mesh(on):
            gradients = jax.jit(jax.grad(lambda *x: run(*x).sum(), (0, 1)))
            dx, dbias = gradients(jax.device_put(q, NamedSharding(on, spec)), bias)
        np.testing.assert_allclose(dx, sum(found[:3]), rtol=0, atol=1e-12)
        np.testing.assert_allclose(dbias, found.bias, rtol=0, atol=1e-12)
    """
    settings = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4", "JAX_ENABLE_X64": "1"}
    subprocess.run([sys.executable, "-c", program], env=os.environ | settings, check=True)


def test_an_exported_program():
    allowed = [jax.export.DisabledSafetyCheck.custom_call("fmha_native")]
    run = jax.jit(with_gradients(partial(attention, window=(3, 0))))
    exported = jax.export.export(run, disabled_checks=allowed)(*small())
    assert_close(exported.call(*small()), run(*small()), 0)


def test_one_length_for_every_sequence():
    q = jax.random.normal(jax.random.key(0), (2, 4, 9, 8))

    def gradient(length):
        return jax.grad(lambda x: attention(x, x, x, kv_eff_lens=length).sum())(q)

    for shared in gradient(5), jax.jit(gradient)(5):
        np.testing.assert_allclose(shared, gradient([5, 5]), atol=1e-6)
