from fairdomain_hf.scoring.settings import AuditOptions

__all__ = ["AuditOptions"]
