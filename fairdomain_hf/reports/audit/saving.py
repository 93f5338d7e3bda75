from fairdomain_hf.reports.audit.output import AUDIT_FILES  # noqa: F401
