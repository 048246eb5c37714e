"""A cluster's status as one self-contained web page, for `serve` and `kube` alike."""

from apportion.service.status_page.document import render

__all__ = ["render"]
