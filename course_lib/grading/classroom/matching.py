"""Matching submissions to the rows of a gradebook. A doubtful match is an error."""

import re
import unicodedata
from collections import defaultdict

from .names import CANVAS, CANVAS_ANONYMOUS, MOODLE, fold_case
from .runner import Record

Row = dict[str, str]
"""A student's cells, by normalized heading."""

ERROR_PREFIX = "ERROR. NOT in the gradebook: "
NAME_KEYS = ("student", "studentname", "fullname", "name", "firstname")
LOGIN_KEYS = (
    *("sisloginid", "sisuserid", "emailaddress", "email", "username", "idnumber", "studentid"),
    *("id", "identifier"),
)


def match_rows(
    records: list[Record], rows: dict[int, Row], platform: str
) -> tuple[dict[int, str], list[str]]:
    """Find the submission of each row.

    Args:
        records: The graded submissions.
        rows: The gradebook's students, by row index.
        platform: ``CANVAS`` or ``MOODLE`` if the rows have the ids of that LMS's downloads.

    Returns:
        The name of each matched row's submission, and a note on every match that failed.
    """
    rows_by_alias = defaultdict(set)
    for index, row in rows.items():
        for alias in _list_aliases(row) - {""}:
            rows_by_alias[alias].add(index)

    claims, notes = defaultdict(list), []
    for record in records:
        named = {index for a in record["aliases"] for index in rows_by_alias[_keep_letters(a)]}
        try:
            for index in _find_rows(record, rows, named, platform):
                claims[index].append(record)
                if index not in named and record.get("platform") == CANVAS:
                    notes.append(
                        f"{record['name']} is matched to {get_full_name(rows[index])} by Canvas's "
                        "ID. If it is a group, the other members' rows are not filled."
                    )
        except LookupError as error:
            notes.append(f"{ERROR_PREFIX}{record['name']} {error}.")

    matches = {}
    for index, claimants in claims.items():
        # An empty file, such as Untitled.ipynb, does not compete with a real submission.
        names = [r["name"] for r in claimants if len(claimants) == 1 or not _is_empty_file(r)]
        if len(names) == 1:
            matches[index] = names[0]
        else:
            names = [record["name"] for record in claimants]
            notes.append(f"{ERROR_PREFIX}{' and '.join(names)} match row {index + 1}.")
    return matches, notes


def _find_rows(record: Record, rows: dict[int, Row], named: set[int], platform: str) -> set[int]:
    """Return the rows of the record's authors, given those that match by name."""
    record_platform = record.get("platform", platform if record["lms_id"] else "")
    if record_platform == CANVAS_ANONYMOUS:
        raise LookupError(
            "has an anonymous id, which Canvas's gradebook does not list. Enter the score in "
            "SpeedGrader, or download the submissions again once Canvas shows their names"
        )
    if record_platform:  # the id of a Moodle team is its group's, and may equal a participant's
        team = _get_group_key(record["aliases"][0])
        groups = {index: row["group"] for index, row in rows.items() if row.get("group")}
        members = {index for index, group in groups.items() if _get_group_key(group) == team}
        if len({groups[index] for index in members}) > 1:
            raise LookupError("matches several groups")
        if members:
            return members

    numbered = {index for index, row in rows.items() if _get_lms_id(row) == record["lms_id"]}
    if platform and record_platform == platform:
        if not named and platform == CANVAS:  # a group has the user id of one of its members
            named = numbered
        if (named or numbered) and not named & numbered:
            raise LookupError(
                "has a name and an id that no single row has. Export the gradebook of this "
                "assignment" + ", with its Group column if it has teams" * (platform == MOODLE)
            )
    matches = named & numbered if record_platform in (CANVAS, platform) else set()
    matches = matches or named
    if len(matches) != 1:
        raise LookupError("matches several rows" if matches else "matches no row")
    return matches


def get_full_name(row: Row) -> str:
    """Return the student's name in ``row``, which is empty under blind marking."""
    name = next((row[key] for key in NAME_KEYS if key in row), "")
    return f"{name} {row.get('lastname', row.get('surname', ''))}".strip()


def _get_lms_id(row: Row) -> str | None:
    match = re.search(r"\d+", row.get("identifier", row.get("id", "")))
    return match[0] if match else None


def _list_aliases(row: Row) -> set[str]:
    """Every rotation of the name's words, and every login with and without its domain."""
    words = re.split(r"[\s,]+", get_full_name(row))
    names = ["".join(words[start:] + words[:start]) for start in range(len(words))]
    if "identifier" in row:
        names.append("Participant")
    # Older versions of Moodle repeat a team's files for each member, as "group-member".
    names += [row["group"] + name for name in names if "group" in row]
    logins = [row[key] for key in LOGIN_KEYS if key in row]
    return set(map(_keep_letters, [*names, *logins, *(login.split("@")[0] for login in logins)]))


def _keep_letters(text: str) -> str:
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text.casefold())))


def _get_group_key(name: str) -> str:
    """Drop what Moodle removes or replaces when it makes a directory name of a group's name."""
    return re.sub(r"""amp;|[\s_&<>"`|':\\/]""", "", fold_case(name))


def _is_empty_file(record: Record) -> bool:
    is_blank = all(task["outcome"] == "blank" for task in record["tasks"].values())
    return is_blank and not record["lms_id"] and not any(record["written"].values())
