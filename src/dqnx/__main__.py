from dqnx.cli import main

raise SystemExit(main())
