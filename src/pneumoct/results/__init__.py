"""A result folder and its one owner. Every command that reads or writes one comes through here.

folder       analysing into it, writing it and saving edits: what may be replaced
reader_work  its subfolder review/: the verdict, the draft, the first masks, and what they protect
remeasure    new figures for its masks, with the inputs that it was made from
scans        finding its scan again
stored       opening it; `migration` has what earlier releases wrote
"""
