"""Fused attention, which never holds the weights in memory: cuDNN's on NVIDIA GPUs, and splash attention on TPUs."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.sharding import PartitionSpec as P
from jaxtyping import Float

from tfx_jax import runtime, sharding
from tfx_jax.layers.view import KeysValues, View

# From queries, keys and values, the view, and the scale of the scores, to the mixed values.
Kernel = Callable[[Float[Array, "b h q c"], KeysValues, View, float], Float[Array, "b h q c"]]
TPU_TILE = 128
CUDNN_TAKES_A_BIAS = jax.__version_info__ >= (0, 11, 2)  # Before that, its gradient is silently lost beside a mask.


def choose(query: Float[Array, "b h q c"], memory: KeysValues, view: View) -> Kernel | None:
    """A kernel that computes exactly this view on this machine, if there is one."""
    (_, _, queries, size), keys = query.shape, memory.key.shape[2]
    if view.lineage is not None:
        return None
    if runtime.platform() == "tpu":
        fits = queries % TPU_TILE == keys % TPU_TILE == 0 and _splits_evenly(query, memory)
        return splash if fits and view.bias is None and view.mask != "prefix" else None
    if view.bias is not None and not CUDNN_TAKES_A_BIAS:
        return None
    fits = query.dtype == jnp.bfloat16 and size in range(8, 129, 8) and queries % 2 == keys % 2 == 0
    return cudnn if fits and runtime.uses_cudnn_attention() else None


def cudnn(
    query: Float[Array, "b h q c"], memory: KeysValues, view: View, scale: float, implementation: Any = "cudnn"
) -> Float[Array, "b h q c"]:
    causal, mask = view.mask == "causal" and query.shape[2] == memory.key.shape[2], None
    if not causal or view.keys.packed or view.window is not None:
        # Padding may see anything, so that no row is empty. Under `vmap`, JAX needs a mask for each head.
        mask = (view.allowed | ~view.queries.real[:, None, :, None]).repeat(query.shape[1], 1)
    bias = None if view.bias is None else view.bias[None].astype(query.dtype)
    by_position: Any = (x.swapaxes(1, 2) for x in (query, *memory))  # XLA cancels these against the layer's own.
    options: dict[str, Any] = dict(bias=bias, mask=mask, scale=scale, is_causal=causal, implementation=implementation)
    return jax.nn.dot_product_attention(*by_position, **options).swapaxes(1, 2)


def splash(
    query: Float[Array, "b h q c"], memory: KeysValues, view: View, scale: float, interpret: bool = False
) -> Float[Array, "b h q c"]:
    """Masks by slot, which within a segment is the same as by position. Only padding sees padding."""
    from jax.experimental.pallas.ops.tpu import splash_attention as tpu

    shape = (query.shape[2], memory.key.shape[2])
    mask: Any = tpu.CausalMask(shape) if view.mask == "causal" else tpu.FullMask(shape)
    if view.window is not None:
        mask = tpu.LocalMask(shape, (view.window - 1, 0 if view.mask == "causal" else view.window - 1), 0)
    q, k = (next(block for block in (512, 256, TPU_TILE) if length % block == 0) for length in shape)
    blocks = tpu.BlockSizes(q, k, block_q_dkv=q, block_kv_dkv=k, block_q_dq=q, block_kv_dq=k)

    def on_one_device(query: Array, memory: KeysValues, segments: Any) -> Any:
        masks = tpu.MultiHeadMask([mask] * query.shape[1])
        kernel = tpu.make_splash_mha(masks, block_sizes=blocks, head_shards=1, q_seq_shards=1, interpret=interpret)
        return jax.vmap(kernel)(query, *memory, segments)

    attend: Any = on_one_device
    if mesh := sharding.traced_mesh(query):  # The compiler cannot split a kernel by itself.
        heads = P(sharding.ROWS, "tensor")
        spread = functools.partial(jax.shard_map, mesh=mesh, out_specs=heads, check_vma=False)
        attend = spread(on_one_device, in_specs=(heads, heads, P(sharding.ROWS)))
    return attend(query * scale, memory, tpu.SegmentIds(*map(jnp.asarray, (view.queries.segments, view.keys.segments))))


def _splits_evenly(query: Float[Array, "b h q c"], memory: KeysValues) -> bool:
    mesh = sharding.traced_mesh(query)
    return mesh is None or len(query) % sharding.row_shards(mesh) == memory.key.shape[1] % mesh.shape["tensor"] == 0
