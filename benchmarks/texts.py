"""Real text, as embeddings and as TF-IDF: the lines of the installed Python packages' sources."""

import re
import sysconfig
from functools import cache
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import scipy.sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import normalize

from benchmarks.lakes import HOME

LINES, LEAST_WORDS, TOKENS = 500_000, 6, 32_000


def _wordllama(name):
    return Path(find_spec("wordllama").origin).parent / name


def _lines():
    files = sorted(Path(sysconfig.get_path("purelib")).rglob("*.py"))
    lines = (line for file in files for line in file.read_text(errors="ignore").splitlines())
    words = (re.findall(r"[A-Za-z]{2,}", line[:400]) for line in lines)
    distinct = list(dict.fromkeys(" ".join(each) for each in words if len(each) >= LEAST_WORDS))
    return [distinct[i] for i in np.random.default_rng(0).permutation(len(distinct))[:LINES]]


@cache
def counts():
    """(lines, tokens), by WordLlama's tokenizer."""
    if not (path := HOME / "token-counts.npz").exists():
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(
            str(_wordllama("tokenizers/l2_supercat_tokenizer_config.json"))
        )
        ids = [each.ids for each in tokenizer.encode_batch(_lines(), add_special_tokens=False)]
        ends, tokens = np.cumsum([0, *map(len, ids)]), np.concatenate(ids)
        matrix = scipy.sparse.csr_matrix((np.ones(len(tokens)), tokens, ends), (len(ids), TOKENS))
        matrix.sum_duplicates()
        HOME.mkdir(exist_ok=True)
        scipy.sparse.save_npz(path, matrix, compressed=False)
    return scipy.sparse.load_npz(path)


def embeddings():
    """(lines, 256) unit float32 rows: the mean of WordLlama's vectors for each line's tokens."""
    from safetensors.numpy import load_file

    (table,) = load_file(_wordllama("weights/l2_supercat_256.safetensors")).values()
    return normalize(counts().astype(np.float32) @ table.astype(np.float32))


def tf_idf():
    return TfidfTransformer().fit_transform(counts())
