"""Which whole layers a compiled program holds."""

import collections
import re

KERNELS = "attention|gelu|softmax|log_softmax|cross_entropy"


def count_layers(session):
    text = session.program_text()
    counts = collections.Counter(re.findall(rf"= ({KERNELS})\(", text))
    # A norm is written out after autodiff, and its last sweep centres x under the number 2.
    # That of a group norm has the number 3.
    counts["norm"] = len(re.findall(r"= sub\(.*\) #[23]\b", text))
    return dict(+counts)
