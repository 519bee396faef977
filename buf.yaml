version: v2
modules:
  - path: proto
lint:
  use:
    - STANDARD
  except:
    # Both services offer GetSession and ListApprovals, and a client should need one type for each.
    - RPC_REQUEST_RESPONSE_UNIQUE
breaking:
  use:
    - FILE
