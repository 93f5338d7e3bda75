from fairdomain_hf.cli import main

raise SystemExit(main())
