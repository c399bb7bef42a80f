"""Every form in which a table can be saved, for the tests and the fuzzer."""

import bz2
import csv
import gzip
import io
import lzma
import tarfile
import zipfile


def _csv(frame, **how):
    return frame.to_csv(**{"index": False, "lineterminator": "\n", **how}).encode()


def _zip(frame):
    with zipfile.ZipFile(content := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("data/table.csv", _csv(frame))
        archive.writestr("__MACOSX/data/._table.csv", "")
    return content.getvalue()


def _tar(frame):
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo("table.csv")
        member.size = len(text := _csv(frame))
        archive.addfile(member, io.BytesIO(text))
    return content.getvalue()


def _xlsx(frame, **how):
    frame.to_excel(content := io.BytesIO(), index=False, engine="openpyxl", **how)
    return content.getvalue()


def _arff(frame):
    kinds = {True: "numeric", False: "string"}
    head = [f"@attribute '{name}' {kinds[frame[name].dtype.kind in 'if']}" for name in frame]
    rows = (
        ",".join("?" if v != v else repr(v) if isinstance(v, str) else str(v) for v in row)
        for row in frame.itertuples(index=False)
    )
    return "\n".join(["% a remark", "@relation r", *head, "@data", *rows]).encode()


def _as_r_does(frame, separator):
    numbered = frame.set_axis(list(map(str, range(1, len(frame) + 1))))
    how = {"index": True, "index_label": False, "na_rep": "NA", "quoting": csv.QUOTE_NONNUMERIC}
    return _csv(numbered, sep=separator, **how)


WITH_HEADER = {
    "plain.csv": _csv,
    "german.csv": lambda frame: _csv(frame, sep=";", decimal=","),
    "tabs.tsv": lambda frame: _csv(frame, sep="\t", lineterminator="\r\n"),
    "spaces.txt": lambda frame: _csv(frame, sep=" ", na_rep="NA"),
    "r.txt": lambda frame: _as_r_does(frame, " "),
    "r.tsv": lambda frame: _as_r_does(frame, "\t"),
    "t.csv.gz": lambda frame: gzip.compress(_csv(frame)),
    "t.csv.bz2": lambda frame: bz2.compress(_csv(frame)),
    "t.arff.xz": lambda frame: lzma.compress(_arff(frame)),
    "t.zip": _zip,
    "t.tar.gz": _tar,
    "t.arff": _arff,
    "t.jsonl": lambda frame: frame.to_json(orient="records", lines=True).encode(),
    "t.json": lambda frame: frame.to_json(orient="records", indent=1).encode(),
    "t.xlsx": _xlsx,
    "t.parquet": lambda frame: frame.to_parquet(),
}
WITHOUT_HEADER = {
    "plain.data": lambda frame: _csv(frame, header=False),
    "uci.data": lambda frame: b"|A title\n" + _csv(frame, header=False, na_rep="?") + b"\n\n",
    "german.csv": lambda frame: _csv(frame, header=False, sep=";", decimal=","),
    "tabs.tsv": lambda frame: _csv(frame, header=False, sep="\t"),
    "spaces.dat": lambda frame: _csv(frame, header=False, sep=" ", na_rep="?"),
    "utf-16.txt": lambda frame: _csv(frame, header=False, sep="\t").decode().encode("utf-16"),
    "quoted.csv": lambda frame: _csv(frame, header=False, quoting=csv.QUOTE_ALL),
    "t.data.gz": lambda frame: gzip.compress(_csv(frame, header=False)),
    "t.xlsx": lambda frame: _xlsx(frame, header=False),
}
