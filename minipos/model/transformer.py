"""A Llama-style Transformer, for the byte model and LLaMA-2 alike.

The decorators and `Linear` save time or memory. They change no result, so read past them.
"""

import copy
import os
import warnings

import torch
from torch import Tensor, nn

from minipos.errors import InputError, explained
from minipos.model.attention import attention
from minipos.model.cache import Cache, LayerCache
from minipos.model.config import Config
from minipos.model.fast.checkpointing import Checkpointing, checkpointable, in_pieces
from minipos.model.fast.linear import Linear, linear
from minipos.model.fast.threads import on_idle_cores
from minipos.model.inputs import checked_positions, checked_tokens
from minipos.position import Factors, Hooks, Options
from minipos.position.pieces import lean


class Embedding(nn.Embedding):
    def __init__(self, config: Config) -> None:
        super().__init__(config.vocab_size, config.width)
        self.scale = config.embedding_scale

    def forward(self, tokens: Tensor) -> Tensor:
        return super().forward(tokens) * self.scale


class RMSNorm(nn.Module):
    """Bring each vector to a root mean square of 1, then weight its channels."""

    def __init__(self, config: Config, width: int | None = None) -> None:
        super().__init__()
        self.eps, self.offset = config.norm_eps, config.norm_offset
        self.weight = nn.Parameter(torch.full([width or config.width], 1.0 - self.offset))

    @lean
    def forward(self, x: Tensor) -> Tensor:
        exact = x.to(torch.promote_types(x.dtype, torch.float32))  # squares overflow float16
        normed = exact * torch.rsqrt(exact.square().mean(dim=-1, keepdim=True) + self.eps)
        if self.offset:
            return (normed * (self.offset + self.weight.to(exact.dtype))).to(x.dtype)
        return self.weight * normed.to(x.dtype)


def norm_if(wanted: bool, config: Config, width: int | None = None) -> nn.Module:
    return RMSNorm(config, width) if wanted else nn.Identity()


class SwiGLU(nn.Module):
    """The MLP, which works on each token alone."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.gate = Linear(config.width, config.mlp_width)
        self.up = Linear(config.width, config.mlp_width)
        self.down = Linear(config.mlp_width, config.width)
        self.activation = nn.GELU("tanh") if config.activation == "gelu" else nn.SiLU()

    def forward(self, x: Tensor) -> Tensor:
        out: Tensor = self.down(self.activation(self.gate(x)) * self.up(x))
        return out


class SelfAttention(nn.Module):
    """The only step in which tokens meet, and so the only one that needs their positions."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        sizes = config.geometry
        self.head_dim, self.query_scale = sizes.head_dim, config.query_scale
        queries, keys = sizes.heads * sizes.head_dim, sizes.kv_heads * sizes.head_dim
        self.query = Linear(config.width, queries)
        self.key = Linear(config.width, keys)
        self.value = Linear(config.width, keys)
        self.output = Linear(queries, config.width)
        self.query_bias, self.key_bias, self.value_bias = (
            nn.Parameter(torch.zeros(n)) if config.qkv_bias else None for n in (queries, keys, keys)
        )
        self.query_norm = norm_if(config.qk_norm, config, sizes.head_dim)
        self.key_norm = norm_if(config.qk_norm, config, sizes.head_dim)

    def forward(self, x: Tensor, hooks: Hooks, /, cache: LayerCache | None = None) -> Tensor:
        q, k, v = self.project(x)  # each [batch, head, time, dim]
        q, k = hooks.calibrate(q, k)
        q, k = hooks.rotate(q, k)
        q, k = hooks.calibrate_after(q, k)
        if cache is not None:
            k, v = cache.append(k, v, hooks.window, hooks.sinks)
        if self.query_scale != 1:
            q = q * self.query_scale
        attend = hooks.attend or attention
        mixed = attend(q, k, v, hooks.lag_bias, hooks.window)
        out: Tensor = self.output(mixed.transpose(1, 2).flatten(2))
        return out

    def project(self, x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v = self.query(x), self.key(x), self.value(x)
        if self.query_bias is not None:
            q, k, v = q + self.query_bias, k + self.key_bias, v + self.value_bias
        q, k, v = (each.unflatten(-1, (-1, self.head_dim)).transpose(1, 2) for each in (q, k, v))
        return self.query_norm(q), self.key_norm(k), v


class Layer(nn.Module):
    """Attention and then the MLP, each adding its result to what it was given."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.attention_norm, self.attention = RMSNorm(config), SelfAttention(config)
        self.mlp_norm, self.mlp = RMSNorm(config), SwiGLU(config)
        self.after_attention = norm_if(config.sandwich_norm, config)
        self.after_mlp = norm_if(config.sandwich_norm, config)

    @checkpointable
    def forward(self, x: Tensor, hooks: Hooks, /, cache: LayerCache | None = None) -> Tensor:
        return self.mlp_block(self.attention_block(x, hooks, cache))

    def attention_block(self, x: Tensor, hooks: Hooks, cache: LayerCache | None = None) -> Tensor:
        out: Tensor = x + self.after_attention(self.attention(self.attention_norm(x), hooks, cache))
        return out

    @in_pieces
    def mlp_block(self, x: Tensor) -> Tensor:
        out: Tensor = x + self.after_mlp(self.mlp(self.mlp_norm(x)))
        return out


class Transformer(nn.Module):
    """Maps tokens [batch, time] to the next token's logits [batch, time, vocab]."""

    @explained
    def __init__(self, config: Config | None = None) -> None:
        super().__init__()
        self.config = config = config or Config()
        self.embedding = Embedding(config)
        self.layers = nn.ModuleList(Layer(config) for _ in range(config.layers))
        self.norm = RMSNorm(config)
        self.head = None
        if not config.tied_embeddings:
            self.head = Linear(config.width, config.vocab_size)
        for module in self.modules():
            if isinstance(module, nn.Linear | nn.Embedding):
                nn.init.normal_(module.weight, std=0.02)
        # Built last, so that a seed gives the same starting weights under every method.
        self.position = config.build_position()
        self.checkpointing: Checkpointing | None = None

    @property
    def device(self) -> torch.device:
        return self.embedding.weight.device

    def forward(
        self, tokens: Tensor, cache: Cache | None = None, positions: Tensor | None = None
    ) -> Tensor:
        """`positions` are [time] or [batch, time]. By default they count up from 0."""
        return self.logits(self.hidden(tokens, cache, positions))

    @on_idle_cores
    def hidden(
        self, tokens: Tensor, cache: Cache | None = None, positions: Tensor | None = None
    ) -> Tensor:
        """The final vectors [batch, time, width], for callers that cannot afford all the logits."""
        tokens = checked_tokens(tokens, self.device)
        positions, start, new = checked_positions(positions, tokens), 0, tokens.shape[1]
        if cache is not None:
            tokens, positions, start = cache.advance(tokens, positions, self.position)
        x = self.position.embed(self.embedding(tokens), start, positions)
        by_layer = self.position(start, start + tokens.shape[1], self.device, positions)
        for index, (layer, hooks) in enumerate(zip(self.layers, by_layer, strict=True)):
            x = layer(x, hooks, cache and cache.layers[index], self.checkpointing)
        out: Tensor = self.norm(x[:, -new:])
        return out

    def check_vocabulary(self, tokens: Tensor) -> None:
        """Refuse ids that have no embedding, which on a GPU would end the whole process."""
        low, high = int(tokens.min()), int(tokens.max())
        if low < 0 or high >= self.config.vocab_size:
            raise InputError(
                f"The token {low if low < 0 else high:,} is outside the model's vocabulary of "
                f"{self.config.vocab_size:,}. Use the model's own tokenizer."
            )

    def logits(self, hidden: Tensor) -> Tensor:
        """[..., width] -> [..., vocab]."""
        return linear(hidden, self.embedding.weight) if self.head is None else self.head(hidden)

    def with_position(
        self,
        position: str | None = None,
        context: int | None = None,
        options: Options | None = None,
        factors: Factors | str | os.PathLike[str] | None = None,
    ) -> "Transformer":
        """This model under another method or context. The two share their weights.

        What is not given is kept. Changing the scaling needs no retraining. Leaving out a part that
        has learned weights is allowed, for ablations, and gives a warning. `options` are by part,
        as in `{"yarn": {"attention_factor": 1.0}}`. `factors`, from a search, bring their own
        scaling, and the context that they were found for.
        """
        config = self.config.with_position(position, context, options, factors)
        # deepcopy passes over whatever its memo already holds: here, every weight.
        other = copy.deepcopy(self, memo={id(weight): weight for weight in self.parameters()})
        other.config, other.position = config, config.build_position().to(self.device)
        if not other.position.adopt(self.position):
            warnings.warn(
                f"'{config.position}' leaves out weights that belong to '{self.config.position}'. "
                "To change only the scaling, name the other parts too.",
                stacklevel=2,
            )
        if self.position.rotation and not other.position.rotation and config.position != "none":
            rotation = self.position.method.of_kind("scaling", "rotation")[0].name
            warnings.warn(
                f"'{config.position}' has no rotation, so this takes '{rotation}' away from the "
                f"model. To keep it, name '{rotation}+{config.position}'.",
                stacklevel=2,
            )
        return other

    def drop_window(self) -> None:
        """Give every layer full attention, in place; see `Config.without_window`."""
        self.config = self.config.without_window()
        old, self.position = self.position, self.config.build_position().to(self.device)
        self.position.adopt(old)
