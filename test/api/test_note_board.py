from grammar_guard import limits
from grammar_guard.api.note_board import NoteBoard

NOTE = {"type": "abort", "message": "why"}


def test_a_note_is_read_once_and_only_by_the_other_side():
    board = NoteBoard()
    assert board.visit("decode", {"1": NOTE}, ["1"]) == {}
    assert [board.visit("prefill", {}, ["1", "2"]) for _ in range(2)] == [{"1": NOTE}, {}]


def test_a_room_that_both_sides_gave_up_can_be_used_again():
    board = NoteBoard()
    for side in ("prefill", "decode"):
        board.visit(side, {"1": NOTE}, [])
    assert board.visit("prefill", {}, ["1"]) == board.visit("decode", {}, ["1"]) == {}


def test_unread_notes_are_bounded_in_number_and_age(monkeypatch):
    monkeypatch.setattr(limits, "NOTES_KEPT", 2)
    board = NoteBoard()
    board.visit("decode", dict.fromkeys("123", NOTE), [])
    assert list(board.visit("prefill", {}, "123")) == ["2", "3"]
    monkeypatch.setattr(limits, "NOTE_LIFE_SECONDS", -1)
    board.visit("decode", {"4": NOTE}, [])
    assert board.visit("prefill", {}, "4") == {}
