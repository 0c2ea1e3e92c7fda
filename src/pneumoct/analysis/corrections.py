"""A reader's verdict on a result, under the name that the reference shows."""

from pneumoct.results.reader_work import Verdict, write_verdict

__all__ = ["Verdict", "write_verdict"]
