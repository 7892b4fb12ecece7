"""Detection of one subject under several ids, which would leak across folds."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Literal

import pandas as pd

from adx.cohort import identifiers
from adx.cohort.identifiers import make_subject_key, normalize_session_id, normalize_subject_id
from adx.errors import InputError

type SubjectIdMode = Literal["auto", "merge", "exact"]
type _IdParts = dict[str, tuple[str, str]]  # The subject and the session of each id.
type _StemGroups = dict[str, _IdParts]
"""By normalized stem: each id that has it, with its subject and session."""

MAX_AGE_SPAN_YEARS = 15
"""Similar ids whose ages differ by more than this count as evidence of distinct subjects."""

_MAX_VISIT_COUNT = 20
_MAX_DIGITLESS_COUNT = 8  # Sessions of a subject whose id has no digit.
_SEPARATOR = r"[\s_\-./\\:#@(]+"
_BOUNDARY = rf"(?:{_SEPARATOR}|(?<=\d)(?=[a-z]))"
# Terms that can only denote a session.
_SESSION_TERM = (
    r"(?:ses|sess|session|visit)[\s_\-][^\W_]+|(?:ses|sess|session|visit)(?:[a-z]?\d+|[a-d])"
    r"|(?:time[_\-]?point|tp|month|year|week)[\s_\-]?\d\d?|run-\d+"
    r"|baseline|screening|(?:follow[\s_\-]?up|rescan|retest)\d?"
)
# Codes that often denote a session, but may also number the subjects of a site.
_SESSION_CODE = (
    r"(?:v|vis|m|mo|y|yr|d|day|w|wk|wave|t|time|mri?|fu|scan|run|rep|acq)[\s_\-]?\d+"
    r"|\d\d?(?:[myw]|[\s_\-]?(?:mo|months?|yrs?|years?|wk|weeks?))|\d(?:\.\d)?t"
    r"|bl|sc|scmri|init|fu|pre|post|test|repeat|copy|first|second"
    r"|(?:19|20)\d\d(?:[_\-.]?\d\d){2}|\d\d?[_\-./]\d\d?[_\-./](?:19|20)\d\d"
)
_EXTENSION = re.compile(r"(?<=\d)\.0$|(_t1w)?\.(nii|nii\.gz|mgz|img|hdr)$")
_COHORT_ID = r"(?:sub-)?(?:(?:ADNI_?)?\d{3}_?S_?\d{4,5}|OAS(?:IS)?[123]_?\d{4})"
_COHORT_SCAN_ID = re.compile(rf"({_COHORT_ID})(?:{_SEPARATOR}(.*))?", re.I)
_BIDS_SCAN_ID = re.compile(r"(sub-[^_/\\]+)[_/\\](sess?-[^_/\\]+).*", re.I)
_SESSION_TOKEN = re.compile(
    rf"^({_SESSION_TERM}){_SEPARATOR}|(?<=.){_BOUNDARY}({_SESSION_TERM})(?:\)|(?![^\W_]))", re.I
)
_AMBIGUOUS_PATTERNS = [
    rf"(?P<subject>.+?){_BOUNDARY}(?P<session>{_SESSION_CODE})(?:\)|{_SEPARATOR}\D+)?",
    rf"(?P<session>{_SESSION_CODE}){_SEPARATOR}(?P<subject>.*\d\d.*)",
    rf"(?P<subject>.*\d.*?){_SEPARATOR}(?P<session>\d+)\)?",
    rf"(?P<subject>.*\d){_SEPARATOR}(?P<session>[a-z].*?)\)?",
    r"(?P<subject>.*\d)(?P<session>[a-z])",
]


def split_session(subject_id: str, *, ambiguous: bool = False) -> tuple[str, str]:
    """Split an id into its subject and its session, which is empty if the id has none.

    Args:
        subject_id: Such as `sub-01_ses-M12`.
        ambiguous: Also split at codes that need not denote a session, as in `P01_2` or `P01_v2`.
    """
    if match := _COHORT_SCAN_ID.fullmatch(subject_id) or _BIDS_SCAN_ID.fullmatch(subject_id):
        return normalize_subject_id(match[1]), normalize_session_id(match[2] or "")
    # The text after a session may still identify the subject, as in AD_baseline_001.
    subject = _SESSION_TOKEN.sub("", subject_id) or subject_id
    sessions = ["".join(groups) for groups in _SESSION_TOKEN.findall(subject_id)]
    for pattern in _AMBIGUOUS_PATTERNS * ambiguous:
        if match := re.fullmatch(pattern, subject, re.I):
            return match["subject"], normalize_session_id("_".join([*sessions, match["session"]]))
    return subject, normalize_session_id("_".join(sessions))


def normalize_id(subject_id: str) -> str:
    """Return an id without case, zero padding, separators, a `sub` prefix or a file extension."""
    text = _EXTENSION.sub("", identifiers.normalize_text(subject_id))
    text = re.sub(r"^(subject|subj|sub)([\W_]+|(?=\d))", "", text)
    tokens = re.findall(r"\d+|[^\W\d_]+", make_subject_key(text))
    return " ".join(token.lstrip("0") or "0" for token in tokens) or text


def resolve_subject_ids(table: pd.DataFrame, mode: SubjectIdMode) -> pd.DataFrame:
    """Give all rows of a subject one id, and move a session within an id to `session`.

    Args:
        table: A cohort table.
        mode: `auto` merges ids that certainly denote one subject, and rejects those that
            probably do. `merge` merges both kinds. `exact` merges only the first kind.

    Raises:
        InputError: If `mode` is `auto` and two ids probably denote one subject.
    """
    parts = {name: split_session(name) for name in table.subject.unique()}
    # In AD_session_01 to AD_session_40, the session number is what identifies the subject.
    counts = Counter(subject for subject, _ in parts.values() if not re.search(r"\d", subject))
    parts = {name: pair for name, pair in parts.items() if counts[pair[0]] <= _MAX_DIGITLESS_COUNT}
    table = _merge_ids(table, parts)
    groups = [] if mode == "exact" else _find_similar_ids(table, use_demographics=mode == "auto")
    if groups and mode == "auto":
        examples = "; ".join(" and ".join(list(group)[:2]) for group in groups[:3])
        raise InputError(
            f"These subject ids may denote one subject, who would then be in both the training "
            f"and the test set: {examples} ({len(groups)} such groups). If they do, add "
            "data.subject_ids=merge, or give each subject one id and put the visit in a session "
            "column. If they are distinct subjects, add data.subject_ids=exact."
        )
    return _merge_ids(table, {name: parts for group in groups for name, parts in group.items()})


def match_subject_ids(subjects: Iterable[str], listed_ids: Iterable[str]) -> dict[str, str]:
    """Return the subject that each id in another file denotes, omitting ids that denote none.

    Each subject takes the ids of the strictest comparison that finds any: `007` takes `7` only if
    no listed id is `007` and no subject is `7`, and `P01` takes `P01_v1` only after both.

    Args:
        subjects: The cohort's subject ids.
        listed_ids: The ids in the other file.
    """
    remaining, listed_ids = list(subjects), set(listed_ids)
    matches: dict[str, str] = {}
    comparisons: list[tuple[Callable[[str], str], Callable[[str], str]]] = [
        (_get_strict_key, _get_strict_key),
        (make_subject_key, make_subject_key),
        (_get_loose_key, _get_loose_key),
        (_get_loose_key, lambda name: normalize_id(split_session(name, ambiguous=True)[0])),
    ]
    for get_subject_key, get_listed_key in comparisons:
        keys = pd.Series([get_subject_key(name) for name in remaining], remaining)
        index = {key: str(name) for name, key in keys.drop_duplicates(keep=False).items()}
        for name in listed_ids - matches.keys() if index else ():
            if (key := get_listed_key(name)) in index:
                matches[name] = index[key]
        remaining = sorted(set(remaining) - set(matches.values()))
    return matches


def find_known_subjects(ids: pd.Series, known_ids: Iterable[str]) -> pd.Series:
    """Return whether each id may denote a known subject.

    Args:
        ids: The subject ids to test.
        known_ids: The known subjects' ids, such as those of a training set.
    """
    known_ids = set(known_ids)
    known_keys = set(map(_get_loose_key, known_ids))
    # If known subjects have a common stem, the suffix numbers subjects and not visits.
    groups = {} if _group_by_stem(known_ids) else _group_by_stem({*ids, *known_ids})
    related = {name for group in groups.values() if known_ids & group.keys() for name in group}
    return ids.isin(related) | ids.map(_get_loose_key).isin(known_keys)


def _get_strict_key(subject_id: str) -> str:
    return make_subject_key(split_session(subject_id)[0])


def _get_loose_key(subject_id: str) -> str:
    return normalize_id(split_session(subject_id)[0])


def _group_by_stem(ids: Iterable[str]) -> _StemGroups:
    """Group the ids that differ only by session codes, each with its subject and session.

    An id may end in several suffixes, as `P01_v1_T1` does, so they are removed one at a time. Once
    there are groups, only session codes are removed: in `01-007-1`, `007` numbers the subject.
    """
    parts = {name: split_session(name, ambiguous=True) for name in ids}
    groups = _select_visit_groups(parts)
    while True:
        shortened = {}
        for name, (subject, session) in parts.items():
            stem, suffix = split_session(subject, ambiguous=True)
            if stem != subject and (not groups or re.fullmatch(_SESSION_CODE, suffix, re.I)):
                shortened[name] = stem, f"{suffix}_{session}"
        if not shortened:
            return groups
        parts |= shortened
        groups = max(groups, _select_visit_groups(parts), key=_count_redundant_ids)


def _count_redundant_ids(groups: _StemGroups) -> int:
    return sum(len(group) - 1 for group in groups.values())


def _select_visit_groups(parts: _IdParts) -> _StemGroups:
    """Group the ids in `parts` by subject, and return the groups that may be one subject's visits.

    A cohort has more subjects than visits per subject, whereas `site1_1` to `site3_40` has few
    stems with many suffixes. Such groups are omitted, unless the bare stem is an id too.
    """
    groups: _StemGroups = defaultdict(dict)
    for name, (subject, session) in parts.items():
        groups[normalize_id(subject)][name] = subject, session
    max_size = max(map(len, groups.values()), default=0)
    is_longitudinal = max_size <= min(len(groups), _MAX_VISIT_COUNT)
    return {
        stem: group
        for stem, group in groups.items()
        if len(group) > 1 and (is_longitudinal or not all(session for _, session in group.values()))
    }


def _find_similar_ids(table: pd.DataFrame, *, use_demographics: bool) -> list[_IdParts]:
    """Return groups of ids that probably denote one subject, each id with subject and session."""
    ids = list({make_subject_key(name): name for name in sorted(table.subject.unique())}.values())
    groups = _group_by_stem(ids)
    stems = {make_subject_key(name): stem for stem, group in groups.items() for name in group}
    if groups and use_demographics:
        rows = table.assign(sex=table.sex.mask(table.sex == ""))
        by_stem = rows.groupby(table.subject.map(make_subject_key).map(stems))
        age_span = by_stem.age.max() - by_stem.age.min()
        is_inconsistent = (by_stem.sex.nunique() > 1) | (age_span > MAX_AGE_SPAN_YEARS)
        if is_inconsistent.mean() > 1 / 3:  # More than typing errors explain.
            groups, stems = {}, {}
    spellings: _StemGroups = defaultdict(dict)
    for name in ids:
        if make_subject_key(name) not in stems:
            spellings[normalize_id(name)][name] = name, ""
    return [
        {name: (min(group.values())[0], session) for name, (_, session) in group.items()}
        for group in (*groups.values(), *spellings.values())
        if len(group) > 1
    ]


def _merge_ids(table: pd.DataFrame, parts: _IdParts) -> pd.DataFrame:
    """Replace each id in `parts` by its subject and session, unless that merges no two ids."""
    keys = table.subject.map(make_subject_key)
    by_key = {make_subject_key(name): value for name, value in parts.items()}
    pairs = [by_key.get(key, (name, "")) for key, name in zip(keys, table.subject, strict=True)]
    ids = pd.DataFrame(pairs, table.index, ["subject", "session"], dtype=str)
    new_keys = ids.subject.map(make_subject_key)
    if new_keys.nunique() == keys.nunique():
        return table
    merged = table.subject[keys.groupby(new_keys).transform("nunique") > 1]
    example = merged[new_keys[merged.index] == new_keys[merged.index[0]]].unique()
    print(
        f"{keys.nunique()} subject ids denote {new_keys.nunique()} subjects: for example, "
        f"{example[0]} and {example[1]} are {ids.subject[merged.index[0]]}."
    )
    # A session column that does not distinguish two ids of a subject must not merge their visits.
    is_ambiguous = ids.session.groupby([new_keys, table.session]).transform("nunique") > 1
    sessions = table.session.mask((table.session == "") | is_ambiguous, ids.session)
    is_dated = table.day.notna().groupby(new_keys).transform("any")
    days = table.day.where(is_dated, sessions.map(identifiers.parse_session_day).astype(float))
    return table.assign(subject=ids.subject, session=sessions, day=days)
