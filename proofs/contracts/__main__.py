import sys

from apportion.proofs.contracts import of_core, of_spec
from apportion.proofs.contracts.runner import contracts_in, report

sys.exit(report(contracts_in(of_spec, of_core)))
