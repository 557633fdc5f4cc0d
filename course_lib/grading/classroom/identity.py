"""Deciding whether a submission replaces a stored record, or is another student's."""

from collections.abc import Callable
from itertools import count
from pathlib import Path

from .names import CANVAS, CANVAS_ANONYMOUS, MOODLE, fold_case, is_generic_name, normalize_name
from .runner import Record
from .submissions import Submission


def assign_names(submissions: list[Submission], records: dict[str, Record], set_name: str) -> None:
    """Give each submission the name of the record that it replaces, or else an unused name.

    Args:
        submissions: Renamed in place.
        records: The stored records, by name.
        set_name: The stem of the problem set's source.
    """

    def is_resubmission(submission: Submission, record: Record) -> bool:
        key = fold_case(submission.name)
        if fold_case(record["name"]) != key:
            return False
        was_ambiguous = record.get("is_name_ambiguous", is_generic_name(key, set_name))
        namesakes = [other for other in records.values() if fold_case(other["aliases"][0]) == key]
        return len(namesakes) <= 1 and not (was_ambiguous and submission.is_name_ambiguous)

    rules: list[Callable[[Submission, Record], bool]] = [
        lambda submission, record: submission.origin == record.get("origin"),
        is_resubmission,
        _is_deanonymized,
        lambda submission, record: _has_moved(submission, record, len(submissions) == 1),
    ]
    unclaimed, unnamed = dict(records), {id(submission): submission for submission in submissions}
    for rule in rules:
        for submission in list(unnamed.values()):
            matches = [name for name, record in unclaimed.items() if rule(submission, record)]
            if len(matches) == 1:
                record = unclaimed.pop(matches[0])
                submission.name = record["name"]
                submission.is_name_ambiguous &= record.get("is_name_ambiguous", True)
                del unnamed[id(submission)]

    used_keys = set(map(fold_case, records))
    for submission in unnamed.values():
        name = submission.name
        if fold_case(name) in used_keys:
            name = _get_qualified_name(submission)
        numbered_names = (f"{name} #{number}" if number > 1 else name for number in count(1))
        submission.name = next(name for name in numbered_names if fold_case(name) not in used_keys)
        used_keys.add(fold_case(submission.name))


def _get_qualified_name(submission: Submission) -> str:
    """Return the name prefixed with the directory that contains it, as ``section2/alex``."""
    path = Path(submission.origin)
    named_path = next((p for p in path.parents if p.name == submission.name), path)
    return normalize_name(f"{named_path.parent.name}/{submission.name}").lstrip("/")


def _is_deanonymized(submission: Submission, record: Record) -> bool:
    """Canvas's attachment id and Moodle's participant id persist when names are revealed."""
    if record.get("platform") == CANVAS_ANONYMOUS and submission.platform == CANVAS:
        attachment = record["file"].partition(f"anon_{record['lms_id']}")[2]
        is_upload = attachment[1:2].isdigit()
        return is_upload and any(file.path.name.endswith(attachment) for file in submission.files)
    is_blind = record["aliases"] == ["Participant"] and submission.platform == MOODLE
    return is_blind and record["lms_id"] == submission.lms_id


def _has_moved(submission: Submission, record: Record, is_alone: bool) -> bool:
    """Whether the record's file was moved, or copied with its class, into the submission."""
    if "origin" in record:
        is_lone_copy = is_alone and Path(record["origin"]).exists()  # may be another student's
        if is_lone_copy or record["aliases"][0] != submission.name:
            return False
    # Format 1 has no origin, and named some files after their stem or their directory.
    elif record["name"] not in (*submission.aliases, *(f.path.stem for f in submission.files)):
        return False
    return not record["lms_id"] and any(
        file.path.name == record["file"] and file.compute_hash() == record["sha256"]
        for file in submission.files
    )
