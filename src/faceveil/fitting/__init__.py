"""Everything that learns from data. Nothing here runs at enrolment or verification."""
