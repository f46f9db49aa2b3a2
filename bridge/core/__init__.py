"""The path of a message. The core names no feature: they extend it through the registry.

channel ─▶ router ─▶ intake ─▶ dispatcher ─▶ turn_runner ─▶ outbound ─▶ delivery ─▶ channel
             │                                  │
          commands                            pool ─▶ claude ─▶ authorizer ─▶ call_approvals
"""
