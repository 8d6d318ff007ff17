"""From a model id to its profile."""

from collections.abc import Mapping
from dataclasses import fields, replace
from functools import lru_cache
from types import MappingProxyType

from handoff_service.core.budget.profile import ModelOverride, ModelProfile
from handoff_service.models.families import generation_of, traits_of
from handoff_service.models.media_limits import host_traits, media_limits
from handoff_service.models.names import LONGEST_ID, ModelName, parse_name, window_in
from handoff_service.models.windows import find_listing

_NO_OVERRIDES: Mapping[str, ModelOverride] = MappingProxyType({})


def resolve_model(model: str, overrides: Mapping[str, ModelOverride] = _NO_OVERRIDES) -> ModelProfile:
    """What is known of `model`, with the closest of `overrides` applied. An unknown model has no window."""
    resolve = _resolve if len(model) <= LONGEST_ID else _resolve.__wrapped__  # The cache never holds a huge id.
    profile, key = resolve(model, tuple(overrides))
    return profile if key is None else _corrected(profile, overrides[key])


@lru_cache(maxsize=1_024)
def _resolve(model: str, override_keys: tuple[str, ...]) -> tuple[ModelProfile, str | None]:
    name = parse_name(model)
    return _profile(model, name), model if model in override_keys else _closest_key(name, override_keys)


def _profile(model: str, name: ModelName) -> ModelProfile:
    generation = generation_of(name.base)
    listing = find_listing(name)
    return ModelProfile(
        model,
        family=generation.family,
        context_window=name.stated_window or (listing.window if listing else window_in(name.base)),
        max_output_tokens=listing.output if listing else None,
        safety_factor=generation.safety_factor,
        wide_text_tokens=generation.wide_text_tokens,
        template=generation.template,
        traits=(*traits_of(name.base), *host_traits(generation.family, name.host)),
        accepts_images=not listing or listing.images is not False,
        accepts_pdfs=not listing or listing.pdfs is not False,
        media=generation.media,
        media_limits=media_limits(generation.family, name.host, listing.window if listing else None),
    )


def _closest_key(name: ModelName, keys: tuple[str, ...]) -> str | None:
    """The key that names the same model and agrees on most else. Another host or snapshot is another model."""
    agreement = {}
    for key in keys:
        other = parse_name(key)
        shared = [(name.host, other.host), (name.snapshot, other.snapshot)]
        variants = [(name.fine_tune, other.fine_tune), (name.stated_window, other.stated_window)]
        if (
            other.base == name.base
            and all(ours == theirs for ours, theirs in shared if ours and theirs)
            and all(ours == theirs for ours, theirs in variants if theirs)
        ):
            agreement[key] = [ours == theirs for ours, theirs in (*variants, *shared)]
    return max(agreement, key=agreement.__getitem__, default=None)


def _corrected(profile: ModelProfile, override: ModelOverride) -> ModelProfile:
    values = {field.name: getattr(override, field.name) for field in fields(override)}
    return replace(profile, **{name: value for name, value in values.items() if value is not None})
