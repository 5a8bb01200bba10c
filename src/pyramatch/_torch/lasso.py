"""The lasso for a batch of samples, by the method of `coding/sparse/lasso_solver.py`.

In each iteration, a sample whose code is optimal on its active set S adds the atom that most
violates the optimality condition, or has converged if no atom does. Every code then moves toward
the solution of

    G_SS c = A_S x - α · signs,

until a value would change its sign. An atom whose value reaches 0 leaves the active set.
"""

import numpy as np
import torch
from torch.nn.functional import embedding_bag, pad

from pyramatch._runtime.arrays import Array
from pyramatch._runtime.torch_device import Tensor, upload
from pyramatch._torch.linalg import solve_batch

# Relative to the diagonal. For linearly dependent atoms, it makes the step long but finite.
_RIDGE = 1e-11
# The rounding error of a float32 correlation, relative to the product of the norms.
_FLOAT32_ERROR = 1e-6
# The permitted error of a correlation, as a fraction of α. Beyond it, correlations use float64.
_TOLERANCE = 5e-5
# Far more than convergence takes. Only rounding could make the method cycle.
_MAX_ITERATIONS_PER_SLOT = 50

# Each active atom j of a sample has a slot. `active_atoms` is (n, slots) and holds j. `slots` is
# (n, 3, slots) and holds the sign, the code value and A_j · x. A sign of 0 marks a free slot.
_SIGN, _VALUE, _PRODUCT = range(3)


class TensorLasso:
    """The lasso coder for (m, d) float32 `atoms` and the penalty `alpha`, on `device`."""

    def __init__(self, atoms: Array, alpha: float, device: str) -> None:
        self._atoms = upload(atoms, device).double()
        self._alpha = alpha
        self._gram = self._atoms @ self._atoms.T
        self._max_atom_norm = float(np.linalg.norm(atoms, axis=1).max())

    def encode(self, samples: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the sample indices, atom indices and float32 values of the codes of `samples`."""
        max_sample_norm = torch.linalg.vector_norm(samples, dim=1).max()
        rounding_error = _FLOAT32_ERROR * self._max_atom_norm * max_sample_norm
        samples = samples.double() if rounding_error > _TOLERANCE * self._alpha else samples
        sample_indices = torch.arange(len(samples), device=samples.device)
        active_atoms = sample_indices.new_zeros((len(samples), 1))
        slots = samples.new_zeros((len(samples), 3, 1), dtype=torch.float64)
        is_optimal_on_active_set = torch.ones_like(sample_indices, dtype=torch.bool)
        final_codes = []
        for iterations_left in reversed(range(_MAX_ITERATIONS_PER_SLOT * min(self._atoms.shape))):
            violators, signs = self._find_violators(samples, active_atoms, slots)
            is_pending = (~is_optimal_on_active_set | (signs != 0)) & (iterations_left > 0)
            rows, columns = ((slots[:, _SIGN] != 0) & ~is_pending[:, None]).nonzero().T
            final_codes.append(
                (
                    sample_indices[rows],
                    active_atoms[rows, columns],
                    slots[rows, _VALUE, columns].float(),
                )
            )
            pending_rows = is_pending.nonzero()[:, 0]
            if len(pending_rows) == 0:
                break
            signs = (signs * is_optimal_on_active_set)[pending_rows]
            sample_indices = sample_indices[pending_rows]
            samples = samples[pending_rows]
            active_atoms = active_atoms[pending_rows]
            slots = slots[pending_rows]
            active_atoms, slots = self._add_atoms(
                samples, active_atoms, slots, violators[pending_rows], signs
            )
            is_optimal_on_active_set = self._update_codes(active_atoms, slots)
        sample_indices, atom_indices, values = map(torch.cat, zip(*final_codes, strict=True))
        return sample_indices, atom_indices, values

    def _find_violators(
        self, samples: Tensor, active_atoms: Tensor, slots: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the (n,) atoms most correlated with the residuals, and the correlations' signs.

        A sign is 0 if the atom is already active, or its absolute correlation is within α.
        """
        atoms = self._atoms.to(samples.dtype)
        values = slots[:, _VALUE].to(samples.dtype)
        reconstructions = embedding_bag(active_atoms, atoms, mode="sum", per_sample_weights=values)
        correlations = (samples - reconstructions) @ atoms.T
        maxima, max_atoms = correlations.max(1)
        minima, min_atoms = correlations.min(1)
        violators = torch.where(maxima >= -minima, max_atoms, min_atoms)
        magnitudes = torch.maximum(maxima, -minima)
        is_inactive = ~((active_atoms == violators[:, None]) & (slots[:, _SIGN] != 0)).any(1)
        is_violated = is_inactive & (magnitudes > self._alpha * (1 + _TOLERANCE))
        return violators, (2 * (maxima >= -minima).double() - 1) * is_violated

    def _add_atoms(
        self, samples: Tensor, active_atoms: Tensor, slots: Tensor, new_atoms: Tensor, signs: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return `active_atoms` and `slots` with the (n,) `new_atoms` and `signs` in free slots.

        Where the sign is 0, the slot stays free.
        """
        if not (slots[:, _SIGN] == 0).any(1).all():
            active_atoms, slots = pad(active_atoms, (0, 1)), pad(slots, (0, 1))
        free_slots = slots[:, _SIGN].abs().argmin(1, keepdim=True)
        active_atoms.scatter_(1, free_slots, new_atoms[:, None])
        slots[:, _SIGN].scatter_(1, free_slots, signs[:, None])
        slots[:, _PRODUCT].scatter_(
            1, free_slots, (self._atoms[new_atoms] * samples).sum(1, keepdim=True)
        )
        return active_atoms, slots

    def _update_codes(self, active_atoms: Tensor, slots: Tensor) -> Tensor:
        """Update the signs and values in `slots`. Return the (n,) mask of the full steps."""
        signs, values, products = slots.unbind(1)
        is_active = signs != 0
        matrices = self._gram[active_atoms[:, :, None], active_atoms[:, None]] * (
            is_active[:, :, None] & is_active[:, None]
        )
        matrices.diagonal(0, 1, 2).mul_(1 + _RIDGE).add_(~is_active)
        right_hand_sides = (products - self._alpha * signs) * is_active
        solutions = solve_batch(matrices, right_hand_sides)
        max_step_sizes = (values / (values - solutions)).masked_fill_(solutions * signs >= 0, 1)
        step_sizes = max_step_sizes.amin(1, keepdim=True)
        stays_active = (max_step_sizes > step_sizes) | (step_sizes == 1)
        values.copy_((values + step_sizes * (solutions - values)) * stays_active)
        signs.mul_(stays_active)
        return step_sizes[:, 0] == 1
