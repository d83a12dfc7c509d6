"""Rebuild the demo's bundled sample from the GenBank file of Leptospira kirschneri H1.

Usage: python scripts/make_demo_sample.py leptospira_h1.gbk.gz
"""

import gzip
import sys
from pathlib import Path

from Bio import SeqIO

FOLDER = Path(__file__).parents[1] / "bioseqlm" / "demo"
SHORTEST, LONGEST = 15_000, 130_000


def main(genbank: str) -> None:
    with gzip.open(genbank, "rt") as lines:
        contigs = [contig for contig in SeqIO.parse(lines, "genbank") if SHORTEST <= len(contig) <= LONGEST]
    fasta = "".join(f">{contig.id}\n{contig.seq}\n" for contig in contigs)
    genes = "contig,start,end,strand\n" + "".join(
        f"{contig.id},{int(part.start) + 1},{int(part.end)},{'+' if part.strand == 1 else '-'}\n"
        for contig in contigs
        for feature in contig.features
        if feature.type == "CDS"
        for part in feature.location.parts
    )
    for name, text in (("genome.fasta.gz", fasta), ("genes.csv.gz", genes)):
        (FOLDER / name).write_bytes(gzip.compress(text.encode(), mtime=0))
    print(
        f"{len(contigs)} contigs, {sum(map(len, contigs)):,} bases, {len(genes.splitlines()) - 1:,} CDS parts"
    )


if __name__ == "__main__":
    main(sys.argv[1])
