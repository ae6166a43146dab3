"""One `random:` model of each family, at its published widths but one block deep."""

from dataclasses import replace

from speechenc.models.registry import CATALOGUE, families

ONE_OF_EACH = [next(iter(family.catalogue)) for family in families()]


def _shallow(config):
    sizes = {"layers": 1, "hidden": 256}
    if not hasattr(config, "no_timestamps_token"):  # Whisper's task tokens come last.
        sizes["vocabulary"] = 1000
    return config and replace(config, **{key: sizes[key] for key in sizes.keys() & vars(config)})


def shallow_model(name, monkeypatch):
    family, published = CATALOGUE[name]
    small = replace(
        published, config=_shallow(published.config), decoder=_shallow(published.decoder)
    )
    monkeypatch.setitem(CATALOGUE, f"shallow-{name}", (family, small))
    return f"random:shallow-{name}"
