"""Generated people, some of whom have several records with typing errors, gaps and swapped names."""

import numpy as np
import polars as pl

SYLLABLES = [a + b + c for a in "bcdfghjklmnprstvw" for b in "aeiou" for c in ("", "n", "r", "l", "s")]
LETTERS, DIGITS = list("abcdefghijklmnopqrstuvwxyz"), list("0123456789")
TYPO_RATE, MISSING_RATE, SWAP_RATE = 0.15, 0.06, 0.05


def make_people(row_count: int, seed: int = 0, copy_fraction: float = 0.3) -> tuple[pl.DataFrame, np.ndarray]:
    """Return the records in random order, and the entity of each."""
    rng = np.random.default_rng(seed)
    count = round(row_count * (1 - copy_fraction))
    people = pl.DataFrame(
        {
            "given_name": _draw_words(rng, 3000, count),
            "surname": _draw_words(rng, 50_000, count),
            "street": pl.Series(rng.integers(1, 200, count)).cast(str)
            + " "
            + _draw_words(rng, 20_000, count),
            "city": _draw_words(rng, 2000, count),
            "postcode": pl.Series(rng.integers(10_000, 100_000, count)).cast(str),
            "date_of_birth": pl.Series(rng.integers(-15_000, 13_000, count)).cast(pl.Date).cast(str),
        }
    )
    originals = rng.integers(count, size=row_count - count)
    copies = pl.DataFrame([_corrupt_cells(rng, column) for column in people[originals]])
    is_swapped = pl.Series(rng.random(len(copies)) < SWAP_RATE)
    copies = copies.with_columns(
        given_name=copies["surname"].zip_with(is_swapped, copies["given_name"]),
        surname=copies["given_name"].zip_with(is_swapped, copies["surname"]),
    )
    order = rng.permutation(row_count)
    return pl.concat([people, copies])[order], np.append(np.arange(count), originals)[order]


def compute_pairwise_f1(labels: np.ndarray, entities: np.ndarray) -> float:
    """Compare the pairs of rows that share a label with those that share an entity."""

    def count_pairs(*keys: np.ndarray) -> int:
        sizes = (
            pl.DataFrame(np.column_stack(keys)).group_by(pl.all()).len()["len"].to_numpy().astype(np.int64)
        )
        return int((sizes * (sizes - 1) // 2).sum())

    return 2 * count_pairs(labels, entities) / (count_pairs(labels) + count_pairs(entities))


def _draw_words(rng: np.random.Generator, vocabulary_size: int, count: int) -> pl.Series:
    """Frequencies follow Zipf's law, as those of real names do."""
    words = [
        "".join(row[: 2 + index % 2]) for index, row in enumerate(rng.choice(SYLLABLES, (vocabulary_size, 3)))
    ]
    weights = 1 / (20 + np.arange(vocabulary_size))
    return pl.Series(words).gather(rng.choice(vocabulary_size, count, p=weights / weights.sum()))


def _corrupt_cells(rng: np.random.Generator, cells: pl.Series) -> pl.Series:
    values, draws = cells.to_list(), rng.random(len(cells))
    for row in np.flatnonzero(draws < TYPO_RATE):
        value = values[row]
        index = rng.integers(len(value))
        if value[index].isalnum():
            alphabet = DIGITS if value[index].isdigit() else LETTERS
            values[row] = value[:index] + alphabet[rng.integers(len(alphabet))] + value[index + 1 :]
    return pl.Series(cells.name, values).set(pl.Series(draws > 1 - MISSING_RATE), None)
