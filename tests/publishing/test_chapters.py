import symtable

import jupytext
import pytest

from course_lib.publishing import cells, chapters
from course_lib.publishing.edition import replace_edition

SOURCE = """\
# %%
history = [0.9] * {epoch_count}

# %% tags=["claims"]
assert {claim}

# %%
print("the next cell ran")
"""


def run_cells(source):
    namespace = {}
    for index, cell in enumerate(cells.read_source_cells(source)):
        path = source.with_name(f"cell{index}.py")  # a traceback quotes lines from files only
        path.write_text(cell.source)
        exec(compile(cell.source, path, "exec"), namespace)


@pytest.mark.parametrize(
    ("claim", "error"), [("len(history) == 8", AssertionError), ("history[7] > 0.5", IndexError)]
)
def test_a_claim_fails_the_tests_and_only_informs_a_reader(
    tmp_path, monkeypatch, capsys, claim, error
):
    source = tmp_path / "chapter.py"
    source.write_text(SOURCE.format(epoch_count=8, claim=claim))
    run_cells(source)
    assert capsys.readouterr().out == "the next cell ran\n"

    source.write_text(SOURCE.format(epoch_count=3, claim=claim))
    with pytest.raises(error):
        run_cells(source)
    monkeypatch.delenv("COURSE_STRICT_CLAIMS")
    run_cells(source)
    output = capsys.readouterr().out
    assert claim in output and output.endswith("the next cell ran\n")


@pytest.mark.parametrize("source", chapters.list_chapter_sources(), ids=lambda path: path.stem)
def test_no_cell_depends_on_a_claims_cell(source):
    """A claims cell stops at its first failure, so its variables may be undefined."""
    claim_names, other_names = set(), set()
    for cell in jupytext.read(source, fmt="py:percent").cells:
        if cell.cell_type != "code":
            continue
        table = symtable.symtable(cell.source, "cell", "exec")
        symbols = table.get_symbols()
        assigned = {each.get_name() for each in symbols if each.is_assigned() or each.is_imported()}
        if "claims" in cells.get_tags(cell):
            claim_names |= assigned - other_names
            continue
        other_names |= assigned
        claim_names -= assigned
        symbols += [each for child in table.get_children() for each in child.get_symbols()]
        assert not claim_names & {each.get_name() for each in symbols if each.is_global()}


@pytest.mark.parametrize("edit", [None, "before", "during", "damaged"])
def test_executing_a_chapter_never_overwrites_edits(tmp_path, monkeypatch, capsys, edit):
    source = tmp_path / "src/01_topic.py"
    source.parent.mkdir()
    source.write_text("# %%\nversion = 1\n")
    path = chapters.get_notebook_path(source)
    monkeypatch.setattr(chapters, "list_executed_sources", lambda: {"01": source})
    monkeypatch.setattr(chapters, "execute", lambda notebook, name: notebook)
    chapters.execute_chapters()

    def edit_notebook(notebook=None, name=None):
        path.write_text(path.read_text().replace("version = 1", "version = 1  # my note"))
        return notebook

    if edit == "during":
        monkeypatch.setattr(chapters, "execute", edit_notebook)
    elif edit == "before":
        edit_notebook()
    elif edit == "damaged":
        path.write_text("{ my note")
    source.write_text("# %%\nversion = 2\n")
    chapters.execute_chapters()
    assert ("my note" if edit else "version = 2") in path.read_text()
    assert ("holds your edits" in capsys.readouterr().out) == bool(edit)


def test_a_new_edition_deletes_only_the_files_of_the_previous_one(tmp_path):
    out = tmp_path / "out"
    for edition, page in enumerate(["old.html", "new.html"]):
        site = tmp_path / f"site{edition}"
        (site / "book").mkdir(parents=True)
        (site / "book" / page).touch()
        replace_edition(site, out)
        if edition == 0:
            (out / "book/syllabus.pdf").touch()
    assert sorted(path.name for path in (out / "book").iterdir()) == ["new.html", "syllabus.pdf"]
