"""A gate's verdict as JUnit XML: a regression is a failure, and a doubt an error."""

import re
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ray_eval.analysis.gating import doubt_of, drop_of
from ray_eval.core.comparison import Gate
from ray_eval.report.differences import primary_of, rows_of
from ray_eval.report.tables import inert


def junit_of(gate: Gate) -> str:
    root = Element("testsuites")
    suite = SubElement(root, "testsuite", name=f"{gate.candidate} against {gate.base}")
    primary, doubts = primary_of(gate), dict.fromkeys(gate.doubts)
    for it, row in zip(primary, rows_of(primary), strict=True):
        name = it.label.removeprefix(f"{it.model}/")
        case = SubElement(suite, "testcase", classname=it.model, name=f"{name} {it.metric}")
        if it.verdict == "regression":
            SubElement(case, "failure", message=drop_of(it))
        elif (why := doubt_of(it, gate.policy)) in doubts:
            SubElement(case, "error", message=why)
            del doubts[why]
        lines = [*(f"{column}: {value}" for column, value in row.items() if value), *it.notes]
        SubElement(case, "system-out").text = "\n".join(lines)
    for number, why in enumerate(doubts, 1):
        case = SubElement(suite, "testcase", classname="gate", name=f"completeness {number}")
        SubElement(case, "error", message=why)
    if gate.caveats:
        SubElement(suite, "system-out").text = "\n".join(gate.caveats)
    for total, tag in (("tests", "testcase"), ("failures", "failure"), ("errors", "error")):
        for element in (root, suite):
            element.set(total, str(len(suite.findall(f".//{tag}"))))
    indent(root)
    # XML has no way to hold control characters, or these two.
    body = re.sub("[\ufffe\uffff]", "\ufffd", inert(tostring(root, encoding="unicode")))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{body}\n'
