import gzip
import json
from contextlib import closing

import pytest

from stepbox._batch.source import LONGEST_ROW, Source

ROWS = [json.dumps({"id": 1, "code": "'é\u2028'"}, ensure_ascii=False), '{"code": "2"}']
TEXT = f"{ROWS[0]}\n \n{ROWS[1]}\n"
FORMS = {
    "BOM": TEXT.encode("utf-8-sig"),
    "CRLF": TEXT.replace("\n", "\r\n").encode(),
    "CR": TEXT.replace("\n", "\r").encode(),
    "no last line break": TEXT.rstrip().encode(),
    "joined files": b"".join(line.encode("utf-8-sig") for line in TEXT.partition(" \n")),
    "gzip": gzip.compress(TEXT.encode("utf-8-sig"), mtime=0),
    "joined gzip": b"".join(
        gzip.compress(part.encode(), mtime=0) for part in TEXT.partition(" \n")
    ),
    "UTF-16": TEXT.encode("utf-16"),
    "UTF-16 without BOM": TEXT.encode("utf-16-be"),
    "UTF-32": TEXT.encode("utf-32"),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_way_to_save_a_file_gives_the_same_rows_and_digests(batch, form):
    def lines(data):
        batch.input.write_bytes(data)
        with closing(Source(str(batch.input))) as source:
            return list(source.lines())

    assert [(line.number, line.text) for line in lines(FORMS[form])] == [(1, ROWS[0]), (3, ROWS[1])]
    assert lines(FORMS[form]) == lines(TEXT.encode())


BAD_ROWS = {
    b"print(1)": "not JSON",
    b'{"code": "1"': "not JSON",
    b'[{"code": "1"}]': "is an array",
    b'{"id": "kept", "prompt": "1"}': 'needs "code" or "steps". Its fields: "id", "prompt"',
    b'{"code": 1}': "not a number",
    b'{"code": "1", "steps": ["1"]}': "both",
    b'{"code": "1", "code": "2"}': "twice",
    b'{"steps": "1"}': "must be an array",
    b'{"steps": []}': "one or more",
    b'{"steps": ["1", null]}': "step 2",
    b'{"id": NaN, "code": "1"}': '"id"',
    b'{"code": "\xe9"}': "0xe9 is not UTF-8",
    b"[" * 200_000: "nested",
    b'{"code": "' + b"#" * (5 << 20) + b'"}': "4 MiB",
    b'{"code": "' + b"#" * (LONGEST_ROW + 9) + b'"}': "longer than",
}


def test_a_bad_row_gets_an_error_that_names_its_line_and_the_rest_go_on(batch):
    batch.input.write_bytes(b"\n".join([*BAD_ROWS, b'{"code": "2 + 2", "steps": null, "x": NaN}']))
    summary = batch.run(code=1)
    *bad, good = batch.results()
    assert good["value"] == 4
    for number, (row, cause) in enumerate(zip(bad, BAD_ROWS.values(), strict=True), 1):
        assert (row["ok"], row["error"]["kind"]) == (False, "input")
        assert row["error"]["message"].startswith(f"line {number}: ")
        assert cause in row["error"]["message"]
        assert row.keys() == good.keys()
    assert bad[3]["id"] == "kept"
    assert "lines 1, 2, 3, 4, 5, ..." in summary


@pytest.mark.parametrize(
    ("data", "cause"),
    [(None, "No such file"), (FORMS["gzip"][:-9], "ended before"), (b"PAR1....", "Parquet")],
)
def test_a_file_that_cannot_be_read_runs_nothing_and_spares_the_output(batch, data, cause):
    if data is not None:
        batch.input.write_bytes(data)
    batch.output.write_text("precious")
    assert cause in batch.run("--overwrite", code=2)
    assert batch.output.read_text() == "precious"


def test_an_empty_input_gives_an_empty_output(batch):
    batch.write([])
    assert batch.run().startswith("0 rows")
    assert batch.results() == []
