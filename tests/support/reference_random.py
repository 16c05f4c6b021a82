"""Reproduces the trainer's keyed random numbers with NumPy's Philox generator."""

import numpy as np

MODEL_STREAM = 6


class KeyedGenerator:
    def __init__(self, seed, epoch, position, substream=0):
        # NumPy increments the counter before each block.
        counter = ((epoch << 64 | position << 128 | substream << 192) - 1) % 2**256
        self.bit_generator = np.random.Philox(counter=counter, key=seed | MODEL_STREAM << 64)

    def sample_uniform(self, low=0, high=1):
        return low + (high - low) * ((self.bit_generator.random_raw() >> 11) * 2**-53)

    def sample_integer(self, upper_bound):
        return self.bit_generator.random_raw() * upper_bound >> 64

    def sample_permutation(self, size):
        permutation = list(range(size))
        for index in range(size):
            other_index = self.sample_integer(index + 1)
            permutation[index], permutation[other_index] = permutation[other_index], permutation[index]
        return permutation


class EpochCursor:
    """Tracks the position of a reference model's batches in their epoch."""

    def __init__(self, seed):
        self.seed, self.epoch, self.end_position = seed, 0, 0

    def advance(self, epoch, sample_count):
        """Returns the positions of the next batch."""
        start_position = self.end_position if epoch == self.epoch else 0
        self.epoch, self.end_position = epoch, start_position + sample_count
        return range(start_position, self.end_position)

    def make_generators(self, positions, view_index=0):
        return [KeyedGenerator(self.seed, self.epoch, position, 1 + view_index) for position in positions]
