"""What all phones share, and the iOS and HarmonyOS back ends."""
