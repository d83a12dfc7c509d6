"""A large file is tokenised once. Later runs map the tokens from the user's cache folder."""

import hashlib
import logging
import os
from pathlib import Path

import numpy as np

from bioseqlm.errors import BioseqlmError
from bioseqlm.options import StrPath
from bioseqlm.outputs import cache_folder, staged_folder
from bioseqlm.sequences.corpus import Corpus
from bioseqlm.sequences.encoding import encode_corpus
from bioseqlm.sequences.reading import ReadingOptions, read_records
from bioseqlm.sequences.tokenizer import Tokenizer
from bioseqlm.version import __version__

log = logging.getLogger(__name__)

SMALLEST_CACHED = 2**24  # bytes; a smaller file is read in about a second


def cached_corpus(path: StrPath, tokenizer: Tokenizer | None, options: ReadingOptions) -> Corpus:
    name = os.fspath(path)

    def read() -> Corpus:
        return encode_corpus(read_records(name, options, tokenizer), name, tokenizer, options.alphabet)[0]

    file = Path(name).resolve()
    if not file.is_file() or (status := file.stat()).st_size < SMALLEST_CACHED:
        return read()
    key = repr(
        (file, status.st_size, status.st_mtime_ns, status.st_ctime_ns, tokenizer, options, __version__)
    )
    folder = cache_folder() / hashlib.sha256(key.encode()).hexdigest()[:32]
    try:
        alphabet = np.load(folder / "alphabet.npy").item()
        tokens = np.asarray(np.load(folder / "tokens.npy", mmap_mode="r"))
        corpus = Corpus(
            tokenizer or Tokenizer.for_alphabet(alphabet), tokens, np.load(folder / "offsets.npy")
        )
    except (OSError, ValueError, EOFError):  # absent, or cut short by a cleaner
        corpus = read()
        _store(corpus, folder)
    else:
        log.info("%s: using its tokens from %s.", name, folder)
    return corpus


def _store(corpus: Corpus, folder: Path) -> None:
    try:
        with staged_folder(folder, force=True) as staged:
            np.save(staged / "tokens.npy", corpus.tokens)
            np.save(staged / "offsets.npy", corpus.offsets)
            np.save(staged / "alphabet.npy", corpus.tokenizer.alphabet)
    except (OSError, BioseqlmError) as error:
        log.warning("The tokens could not be cached (%s). BIOSEQLM_CACHE names another folder.", error)
