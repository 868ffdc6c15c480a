"""Made-up identifiers find nothing, so most of schemathesis's requests are given real ones."""

import os
import zlib

import schemathesis

CAMPAIGN, SYSTEM = os.environ["FUZZ_CAMPAIGN"], os.environ["FUZZ_SYSTEM"]
REAL = {"campaign_id": CAMPAIGN, "system_id": SYSTEM, "number": 1, "segment": 2, "frame": 3}
REAL |= {"other_segment": 1, "other_frame": 4}


@schemathesis.hook
def before_call(context, case, kwargs):
    ends_it = case.method == "DELETE" or case.path.endswith("/cancel")
    for given in (case.path_parameters, case.body):
        for name in REAL.keys() & given.keys() if isinstance(given, dict) else ():
            if ends_it:
                given[name] = "absent" if given[name] == CAMPAIGN else given[name]
            elif zlib.crc32(ascii((name, given[name], case.query)).encode()) % 5:
                given[name] = REAL[name]
