from .report import Report as Report
from .run import audit as audit
