"""The interface between a coder with its pooling rule and the pipeline."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, override

lazy from pyramatch._runtime.arrays import Array
lazy from pyramatch.coding.base import Coder
lazy from pyramatch.pooling.pyramid import CodePyramid, Pooler

#: A channel's learned float32 arrays by name, as `ChannelConfig.get_parameter_shapes` lists them.
type ChannelParameters = dict[str, Array]


class CoderInput(NamedTuple):
    """The properties of the points that a channel codes."""

    dimension: int
    #: It is 0 for a coder without a dictionary.
    dictionary_size: int
    #: Whether they come from PCA.
    is_projected: bool
    #: Whether the atoms form mirrored pairs.
    is_mirrored: bool
    #: Whether an image has more than one point.
    is_local: bool


class Facet(NamedTuple):
    """One of the vectors that a cell holds."""

    #: It is empty for the main or only vector.
    name: str
    width: int
    #: Its fraction of the cell's kernel weight.
    weight: float


@dataclass(frozen=True)
class CoderSpec(ABC):
    """A coder. A field that has the name of a setting receives that setting's value."""

    #: Whether a cell holds a dense int8 vector. If not, it holds pooled codes.
    is_dense: ClassVar[bool] = False
    needs_dictionary: ClassVar[bool] = True
    #: The value that the setting `dictionary` must have, if there is only one.
    required_dictionary: ClassVar[str | None] = None
    max_dictionary_size: ClassVar[int] = 2**31
    supports_mirroring: ClassVar[bool] = False
    #: Its memory in bytes: for each pair of atoms, and for each feature of an image.
    atom_pair_bytes: ClassVar[int] = 0
    feature_bytes: ClassVar[int] = 4

    @property
    def is_signed(self) -> bool:
        """Whether features can be negative."""
        return self.is_dense

    @abstractmethod
    def list_facets(self, points: CoderInput) -> list[Facet]:
        """Return the vectors that a cell holds after pooling `points`."""

    @abstractmethod
    def create_pooler_factory(
        self, points: CoderInput, parameters: ChannelParameters, levels: int
    ) -> Callable[[], Pooler]:
        """Prepare the coder for `parameters`, and return a function that creates empty pyramids."""


@dataclass(frozen=True)
class SparseCoderSpec(CoderSpec):
    """A coder whose codes are pooled by the rule `pooling`."""

    pooling: str

    @property
    @override
    def is_signed(self) -> bool:
        return self.pooling == "signed-sum"

    @abstractmethod
    def create_coder(self, atoms: Array, points: CoderInput) -> Coder:
        """Return the coder of `points` for the (m, d) `atoms`."""

    @override
    def list_facets(self, points: CoderInput) -> list[Facet]:
        return [Facet("", points.dictionary_size, 1)]

    @override
    def create_pooler_factory(
        self, points: CoderInput, parameters: ChannelParameters, levels: int
    ) -> Callable[[], Pooler]:
        coder = self.create_coder(parameters["dictionary"], points)
        return functools.partial(CodePyramid, levels, coder, self.pooling)
