"""The model API that harnesses call, and the capture of those calls as tokens. Internal."""
