from utilspace.core._text.tables import format_table


def test_columns_are_as_wide_as_their_widest_cell_and_lines_end_without_spaces():
    rows = [("name", "n", "note"), ("a", "100", "")]
    assert format_table(rows, right=[1]) == "name    n  note\na     100"


def test_a_cell_past_the_limit_shifts_only_its_own_row():
    rows = [("a", "1"), ("long key", "2"), ("bc", "3")]
    assert format_table(rows, max_width=4) == "a   1\nlong key  2\nbc  3"
