from tests.test_docs import DOCS, python_blocks


def test_the_python_example_runs(monkeypatch, capsys):
    monkeypatch.chdir(DOCS.parent)
    exec(python_blocks("python.md")[0], {})
    printed = capsys.readouterr().out
    assert "(2, 768)" in printed
    assert "THE SMALL BOAT LEFT THE HARBOR" in printed
    assert printed.endswith("just before the rain began.\n")
