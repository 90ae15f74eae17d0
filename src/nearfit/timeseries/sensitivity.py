"""The variance that a prediction gains from inputs that the model has not seen.

Two things are unknown: the past that a gap in the record hides, and the values of a channel that
is missing or out of range. Each moving average holds a share of them, which fades at its own
half-life. Their effects are measured on a sample of the training rows.
"""

from dataclasses import replace

import numpy as np

from nearfit._runtime.types import Floats
from nearfit._stats.moving import moving_averages
from nearfit._stats.sampling import MIN_SAMPLE, sample_rows
from nearfit.models.fit import Fit
from nearfit.timeseries.blend import ForwardBlend
from nearfit.timeseries.history import Extended, History


class Sensitivity:
    """How much a fit leans on each channel, and on its past."""

    def __init__(self, history: History, fit: Fit[ForwardBlend]) -> None:
        self.history = history
        self.fit = fit
        self.frame = fit.encoder.decode(fit.donors)
        slopes = sum(learner.weight * learner.linear.slopes for learner in fit.predictor.learners)
        self.slopes = fit.encoder.by_column(np.asarray(slopes))[history.average_columns]
        now = self.frame.data[:, history.current_columns]
        self.sds = np.nan_to_num(now - now[-1]).std(axis=0)
        self.averages = self.frame.data[:, history.average_columns]
        # A gap is filled with the value after it. This is the error, by half-life.
        errors = np.nansum(self.slopes * (self.averages - now[:, :, None]), axis=1)
        self.gap_root = np.linalg.qr(errors / np.sqrt(len(errors)), "r")
        self._effects: dict[int, Floats] = {}
        scaled = np.nan_to_num(now - now[-1])
        scaled -= scaled.mean(axis=0)
        scaled /= np.abs(scaled).max(axis=0) + 1e-300
        scaled /= np.linalg.norm(scaled, axis=0) + 1e-300
        self.correlations = np.abs(scaled.T @ scaled)

    def _effect(self, channel: int) -> Floats:
        # The sd that is lost with the channel, shared among its own value and its averages.
        if channel not in self._effects:
            frame = self.frame.take(sample_rows(len(self.frame), 4 * MIN_SAMPLE))
            own = self.history.current_columns[channel]
            tables = np.tile(frame.data, (3, 1, 1))
            center = self.averages[:, channel, 0].mean()
            tables[1:, :, own] = center
            tables[2][:, self.history.average_columns[channel]] = center
            encoded = self.fit.encoder.encode(replace(frame, data=np.vstack(list(tables))))
            values = self.fit.predict(encoded).reshape(3, -1)
            now, whole = np.sqrt(np.nanmean((values[1:] - values[0]) ** 2, axis=1))
            shares = np.abs(self.slopes[channel]) * self.averages[:, channel].std(axis=0)
            # Where the inputs have little memory, the parts add up in squares.
            past = np.sqrt(max(whole**2 - now**2, 0))
            self._effects[channel] = np.r_[
                now, max(past, 1e-3 * whole) * shares / (shares.sum() or 1)
            ]
        return self._effects[channel]

    def variances(self, rows: Extended, state: Floats) -> Floats:
        """Return each row's added variance, and advance the `state`.

        That is the unknown share of each channel's averages, and in a last row that of gaps.
        """
        half_lives = self.history.half_lives
        # Each row is a gap, in which nothing is known, and then up to one step that is known.
        steps = np.column_stack([np.maximum(rows.steps.round(4) - 1, 0), np.minimum(rows.steps, 1)])
        is_gap = np.tile([1.0, 0.0], len(steps))[:, None]
        hidden = moving_averages(is_gap, steps.ravel(), half_lives, state[-1:])[1::2, 0]
        hidden = np.minimum(hidden * np.exp2(1 / half_lives), np.sqrt(2))
        variances = np.square(np.einsum("ik,jk->ij", hidden, self.gap_root)).sum(axis=1)
        is_doubted = rows.errors.any(axis=0) | rows.spikes.any(axis=0)
        biases = np.broadcast_to(rows.biases, rows.errors.shape)
        is_doubted |= biases.any(axis=0)
        channels = np.flatnonzero(is_doubted | (state[:-1] > 1e-12).any(axis=1))
        if not channels.size:
            return variances
        errors = rows.errors[:, channels]
        memory = state[channels]
        lasting = moving_averages(errors, rows.steps, half_lives, memory)
        effects = np.array([self._effect(channel) for channel in channels.tolist()])
        if (biases := biases[:, channels]).any():
            # Unlike an unknown value, a bias moves even a slow average by its full size.
            full = np.abs(self.slopes[channels]) * self.sds[channels, None]
            gains = np.maximum(full / (effects[:, 1:] + 1e-300), 1) * (effects[:, 1:] > 0)
            added = np.zeros_like(memory)
            lasting += gains * moving_averages(biases, rows.steps, half_lives, added)
            memory += gains * added
            errors = errors + biases
        state[channels] = memory
        sds = np.hypot(errors * effects[:, 0], np.einsum("ijk,jk->ij", lasting, effects[:, 1:]))
        sds += rows.spikes[:, channels] * effects.sum(axis=1) / 2
        return variances + np.sum(sds @ self.correlations[np.ix_(channels, channels)] * sds, axis=1)
