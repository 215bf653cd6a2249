"""Which of workflows' models an install lacks, and what is on offer for each."""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from compile_kit.models.catalogue import Catalogue
from compile_kit.models.folders import Folders, damage
from compile_kit.models.graph import Document
from compile_kit.models.hosts import Offer, offer_at
from compile_kit.models.named import Model, is_generic, merged, models_in
from compile_kit.network.http import NotFound

_ASKING_THREADS = 8
_MOST_ADDRESSES = 16


@dataclass(frozen=True)
class Missing(Model):
    """`place` is where it goes, if its folder is known. With more than one of `offers`, the user must choose.

    `namesakes` are the user's files of that name in other folders, where the node does not look for it. `damaged`
    says what is wrong with the one where it does.
    """

    place: Path | None = None
    namesakes: tuple[Path, ...] = ()
    offers: tuple[Offer, ...] = ()
    damaged: str | None = None

    @property
    def copy(self) -> Path | None:
        """The namesake to choose in the node, with nothing fetched. One of another size than the host's is none."""
        sizes = {offer.size for offer in self.offers} - {None}
        for path in self.namesakes:
            with suppress(OSError):
                if (path.stat().st_size in sizes or not sizes) and not damage(path):
                    return path
        return None

    @property
    def about_copy(self) -> str:
        """A node offers only the files of its own kind."""
        where = self.place or self.label
        return f"You have it as {self.copy}. Choose that if the node lists it, or else move it to {where}"


def missing_models(documents: Iterable[Document], folders: Folders, catalogue: Catalogue) -> list[Missing]:
    """With no network."""
    missing = []
    for model in merged(map(catalogue.complete, models_in(documents))):
        found = folders.find(model)
        # A sound one does not make up for it, since ComfyUI may come to the damaged one first.
        damaged = next((f"{path} is {flaw}." for path in found if (flaw := damage(path))), None)
        if damaged or not found:
            place, namesakes = folders.place(model), () if found else tuple(folders.namesakes(model))
            if place not in namesakes:  # Otherwise its download has ended since it was looked for.
                missing.append(Missing(**vars(model), place=place, namesakes=namesakes, damaged=damaged))
    return missing


def other_files(documents: Iterable[Document], folders: Folders) -> Iterator[tuple[Path, Offer]]:
    """Sound files that have the name of a workflow's model, but are not the one at its address. Asks the hosts."""
    named = {model: found[0] for model in models_in(documents) if model.is_used and (found := folders.find(model))}
    for path, model in zip(named.values(), with_offers([Missing(**vars(model)) for model in named]), strict=True):
        if model.offers and not damage(path) and all(_differs(path, offer) for offer in model.offers):
            yield path, model.offers[0]


def _differs(path: Path, offer: Offer) -> bool:
    with suppress(OSError), path.open("rb") as file:
        gap = abs(path.stat().st_size - offer.size) if offer.size else 0
        if gap > 1024:  # Civitai rounds its sizes.
            return True
        # Models of one architecture have nearly one size. Reading takes long, so only where there is a doubt.
        if offer.sha256 and (gap or is_generic(path.name)):
            return hashlib.file_digest(file, "sha256").hexdigest() != offer.sha256
    return False


def with_offers(missing: Sequence[Missing]) -> list[Missing]:
    """Asks the hosts."""
    with ThreadPoolExecutor(_ASKING_THREADS) as pool:
        return list(pool.map(lambda model: replace(model, offers=_offers(model)), missing))


def _offers(model: Model) -> tuple[Offer, ...]:
    """One for each file: addresses with one hash are one file, and one that is gone is none.

    An address that does not say, such as a gated one, may be another file, unless two others agree.
    """
    asked = {offer.url: offer for offer in (offer_at(url, model.file) for url in model.urls[:_MOST_ADDRESSES])}
    offers = [offer for offer in asked.values() if type(offer.error) is not NotFound] or [*asked.values()][:1]
    hashed = [offer for offer in offers if offer.sha256]
    distinct = list({offer.sha256: offer for offer in reversed(hashed)}.values())[::-1]
    unknown = [] if len(hashed) > len(distinct) == 1 else [offer for offer in offers if not offer.sha256]
    return (*distinct, *unknown)
